"""The pages say what the committed records say. `python scripts/results.py` makes them."""

import shutil
from pathlib import Path

import pytest
from PIL import Image

from pc_adv.experiments import catalogue, page
from pc_adv.results.formats import read_json, write_json
from pc_adv.results.records import Records

ROOT = Path(__file__).resolve().parents[2]
FOLDERS = sorted(file.parent for file in (ROOT / page.RECORDS).glob("*/records.json"))


@pytest.mark.parametrize("path", page.pages(ROOT), ids=lambda path: path.name)
def test_a_page_agrees_with_the_records(path):
    assert path.read_text(encoding="utf-8") == page.rendered(ROOT, path)


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)
def test_committed_records_are_on_one_page_with_their_own_figures(folder):
    text = "".join(path.read_text(encoding="utf-8") for path in page.pages(ROOT))
    assert text.count(f"<!-- generated: {folder.name} ") == 1
    for figure in folder.glob("*.png"):
        with Image.open(figure) as image:
            assert image.text[catalogue.STAMP] == Records.read(folder).sha256


def test_a_changed_record_changes_the_page(tmp_path):
    shutil.copytree(ROOT / "docs", tmp_path / "docs")
    defences = tmp_path / "docs/results/defences.md"
    before = page.rendered(tmp_path, defences)
    path = tmp_path / page.RECORDS / "table2" / "records.json"
    records = read_json(path)
    clean = records["cells"]["clean/0"]["per_example"]
    clean["predictions"] = [label + 1 for label in clean["labels"]]
    write_json(path, records)
    assert page.rendered(tmp_path, defences) != before
