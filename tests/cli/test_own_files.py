"""No command deletes its own input, or a file that it did not write."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import capsnet_gtsrb.cli
import pc_adv
from capsnet_gtsrb.data.images import write_image
from pc_adv import InputError, cli
from pc_adv.results.formats import write_json
from pc_adv.results.out_folders import LIST_FILE, OutFolder
from pc_adv.training.folder import RunFolder
from tests.helpers import linear_model, normal
from tests.signs.helpers import noise

ROOT = Path(__file__).parents[2]
STORED = ROOT / "tests/stored/1"
DATA = STORED / "data.npz"
SETTINGS = {"recipe": {"name": "fast"}, "data": {}}


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file() and path.name != LIST_FILE}


def put(path):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text("mine")


@pytest.fixture
def refused(run_command):
    def run(main, *arguments):
        before = contents("out")
        message = run_command(main, *arguments, "--out", "out", "--overwrite", status=2).err
        assert contents("out") == before
        return message

    return run


@pytest.fixture
def signs():
    linear_model(normal(4, 4, 3, 3)).save("signs.keras")
    np.savez("signs.npz", data=noise(6, 4, 4, 3) / 255, label=np.arange(6) % 3)
    return "--model", "signs.keras"


@pytest.mark.parametrize(
    "arguments",
    [
        "train --from out",
        "train --from out/../out/model.keras",
        "train --recipe out/card.json",
        "defend out --upsampler none",
    ],
)
def test_a_run_is_not_replaced_by_a_command_that_reads_it(refused, arguments):
    shutil.copytree(STORED / "finished", "out")
    assert "is an input of this command" in refused(cli.main, *arguments.split(), "--data", DATA)


def test_nor_from_python():
    shutil.copytree(STORED / "finished", "out")
    with pytest.raises(InputError, match="is an input"):
        pc_adv.train(pc_adv.load_model("out"), *pc_adv.load_splits(DATA), out="out", overwrite=True, tune=True)


@pytest.mark.parametrize(
    ("run", "mine", "arguments"),
    [
        ("unfinished", "model.keras", ["train", "--data", DATA, "--recipe", "out"]),
        ("unfinished", "result.json", ["train-upsampler", "--data", DATA, "--patch-points", 16]),
        ("finished", "clouds.png", ["train", "--points", 8]),
        ("finished", "plain/model.keras", ["train", "--points", 8]),
        (None, "profile.json", ["profile"]),
    ],
)
def test_a_users_file_with_one_of_our_names_stops_a_cloud_command(refused, run, mine, arguments):
    if run:
        shutil.copytree(STORED / run, "out")
    put(f"out/{mine}")
    assert "no record that we wrote it" in refused(cli.main, *arguments)


@pytest.mark.parametrize(
    ("mine", "arguments"),
    [
        ("original.png", "attack"),
        ("progress.json", "attack"),
        ("affine.png", "affine"),
        ("summary.json", "affine --data signs.npz"),
        ("records.json", "reproduce black-box --data signs.npz"),
        ("capsattack.png", "reproduce capsattack --data signs.npz"),
    ],
)
def test_or_a_sign_command(refused, signs, mine, arguments):
    put(f"out/{mine}")
    assert "no record that we wrote it" in refused(capsnet_gtsrb.cli.main, *arguments.split(), *signs)


def test_an_attack_replaces_its_own_files_unless_it_reads_one(refused, run_command, signs):
    write_json(Path("out/attack.json"), {})  # With no list, this record implies the pictures.
    write_image(Path("out/adversarial.png"), noise(4, 4, 3))
    run_command(capsnet_gtsrb.cli.main, "attack", *signs, "--max-iterations", 1, "--out", "out", "--overwrite")
    assert "is an input" in refused(capsnet_gtsrb.cli.main, "attack", *signs, "--image", "out/adversarial.png")


def test_an_experiment_redraws_its_own_tables_and_no_one_elses(run_command):
    shutil.copytree(ROOT / "docs/records/table4", "out")
    flags = ["reproduce", "table4", "--redraw", "--out", "out"]
    put("out/table4.md")  # With no list, the records imply it.
    run_command(cli.main, *flags)
    assert "Table 4" in Path("out/table4.md").read_text()
    OutFolder(Path("out")).remove(Path("out/table4.md"))
    put("out/table4.md")
    assert "no record that we wrote it" in run_command(cli.main, *flags, status=2).err
    assert Path("out/table4.md").read_text() == "mine"


def test_replacing_a_run_leaves_the_users_logs():
    shutil.copytree(STORED / "finished", "out")
    for name in ("logs/notes.txt", "logs/train/events.out.tfevents.1.v2"):
        put(f"out/{name}")
    RunFolder(Path("out")).open(SETTINGS, overwrite=True)
    assert set(contents("out")) == {Path("out/settings.json"), Path("out/logs/notes.txt")}


def test_a_file_that_appears_during_a_run_is_kept():
    folder = RunFolder(Path("out"))
    with folder.open(SETTINGS).writing(), pytest.raises(InputError, match="no record"):
        put(folder.history)
        write_json(folder.history, {})
    assert folder.history.read_text() == "mine"
