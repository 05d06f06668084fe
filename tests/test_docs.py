"""The manual's examples run, and what it names exists."""

import importlib
import re

import pytest

from tests.doc_examples import RELEASED_PAGES, ROOT, cases, run

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", ROOT / "checkpoints/README.md", *sorted(ROOT.glob("docs/**/*.md"))]
PUBLIC = [
    "pc_adv",
    "capsnet_gtsrb",
    *(f"pc_adv.{name}" for name in ("attacks", "pooling", "pointnet", "dupnet", "gvg")),
]


# An example that a release has word for word runs in test_released_docs.py.
@pytest.mark.parametrize("examples", cases(PAGES, covered=RELEASED_PAGES))
def test_the_examples_run(examples):
    run(examples)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_and_named_files_exist(page):
    text = page.read_text()
    for target, anchor in re.findall(r"]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
        linked = page.parent / target if target else page
        assert linked.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
    for path in re.findall(r"`((?:pc_adv|capsnet_gtsrb|examples|scripts|tests)/[\w/.]+)`", text):
        assert (ROOT / path).exists()


@pytest.mark.parametrize("package", PUBLIC)
def test_the_reference_has_every_public_name(package):
    text = "".join(page.read_text() for page in ROOT.glob("docs/reference/*.md"))
    documented = re.findall(r"(?:^::: |\bheading: )([\w.]+)", text, re.MULTILINE)
    assert {f"{package}.{name}" for name in importlib.import_module(package).__all__} <= set(documented)
