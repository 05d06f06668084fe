import json
from functools import partial
from pathlib import Path

import keras
import matplotlib.image
import numpy as np
import pytest
from PIL import Image

import capsnet_gtsrb
import pc_adv
from capsnet_gtsrb import CapsAttack, cli
from capsnet_gtsrb.data.images import to_inputs, write_image
from tests.helpers import linear_model
from tests.signs.helpers import stripes, write_class_folders


@pytest.fixture
def command(run_command):
    return partial(run_command, cli.main)


@pytest.fixture
def files(tmp_path):
    """Two models of others' making that tell the stripes apart, at different sizes, and data for them."""
    images, labels = stripes(30)
    templates = to_inputs(images[:3]).transpose(1, 2, 3, 0) - 0.45
    linear_model(templates / 100).save("large.keras")
    linear_model(templates[::4, ::4].mean(axis=2, keepdims=True)).save("small.keras")
    np.savez("stripes.npz", data=to_inputs(images), label=labels)
    write_class_folders(tmp_path / "numbered", 12, "012")
    write_image(tmp_path / "photo.png", images[0])
    (tmp_path / "names.txt").write_text("$\\bad{$\n[red]_up\nboth\n")


def is_drawn(path):
    return matplotlib.image.imread(path).std() > 0.02


def test_attack_reports_what_its_files_show(command, files):
    flags = ["attack", "--image", "photo.png", "--model", "large.keras", "--classes", "names.txt", "--target", "BOTH"]
    report = json.loads(command(*flags, "--delta", "255/255", "--changes", 150, "--d-max", 1, "--json").out)
    assert [report[key] for key in ("original_label", "final_label", "success", "within_d_max")] == [0, 2, True, False]
    assert report["queries"] == 1 + 601 * report["iterations"]
    saved = [f"runs/attack/{name}.png" for name in ("original", "adversarial")]
    assert [
        row["label"] for row in json.loads(command("predict", "large.keras", *saved, "--json").out)["predictions"]
    ] == [0, 2]
    original, adversarial = (np.array(Image.open(path)) for path in saved)
    assert (original.shape, np.count_nonzero(original != adversarial)) == ((32, 32, 3), report["l0"])
    assert is_drawn("runs/attack/attack.png")

    assert "already exists" in command(*flags, "--out", "runs/attack", status=2).err
    failed = command(*flags, "--max-iterations", 1).out
    for expected in ("failed: the label is unchanged", "Try --window 3", "$\\bad{$", "runs/attack-2"):
        assert expected in failed


def test_attack_compares_models(command, files):
    flags = ["--model", "large.keras", "--model", "small.keras", "--max-iterations", 2, "--out", "out", "--json"]
    printed = command("attack", *flags)
    assert [one["folder"] for one in json.loads(printed.out)["attacks"]] == ["out/large", "out/small"]
    assert "synthetic" in printed.err
    assert Image.open("out/small/adversarial.png").size == (8, 8)
    assert is_drawn("out/comparison.png")


def test_capsattack_square_and_simba_share_one_query_budget(command, files):
    for number, (image, label) in enumerate(zip(*stripes(12), strict=True)):
        write_image(Path(f"faint/{label}/{number}.png"), 110 + image // 20)  # So that Square can reach its target.
    flags = ["reproduce", "black-box", "--data", "faint", "--budget", "smoke", "--model", "small.keras"]
    summary = json.loads(command(*flags, "--out", "out", "--json").out)
    cells = json.loads(Path("out/records.json").read_text())["cells"]
    assert list(summary["models"]["small.keras"]) == ["CapsAttack", "Square", "SimBA"]
    assert (
        max(row["queries"] for name in ("Square", "SimBA") for row in cells[f"small.keras/{name}"])
        <= summary["queries"]
    )
    assert {round(255 * row["linf"]) for row in cells["small.keras/Square"]} == {8}
    assert "L-infinity" in command(*flags, "--out", "out").out


def test_the_study_resumes_and_refuses_other_settings(command, files, monkeypatch):
    flags = [
        "reproduce",
        "capsattack",
        "--data",
        "numbered",
        "--budget",
        "smoke",
        "--model",
        "large.keras",
        "--model",
        "small.keras",
    ]
    whole = json.loads(command(*flags, "--out", "whole", "--json").out)
    assert whole["models"]["small.keras"]["examples"] == 2
    assert is_drawn(whole["picture"])

    calls, run = [], CapsAttack.run

    def dies_at_the_third(*arguments):
        calls.append(1)
        if len(calls) == 3:
            raise MemoryError
        return run(*arguments)

    monkeypatch.setattr(CapsAttack, "run", dies_at_the_third)
    command(*flags, status=2)
    assert json.loads(command(*flags, "--json").out)["models"] == whole["models"]
    assert "sign test" in command(*flags).out
    assert len(calls) == 5
    assert "other settings" in command(*flags, "--limit", 3, status=2).err
    for reading in (["--window", 3], ["--per-channel"]):
        assert "other settings" in command(*flags, *reading, status=2).err


def test_affine(command, files):
    answers = json.loads(
        command("affine", "--image", "photo.png", "--model", "large.keras", "--rotate", -90, "--json").out
    )
    assert [row["transform"] for row in answers["predictions"]] == ["original", "rotation -90", "shift 4", "zoom 1.5"]
    assert answers["predictions"][1]["label"] != answers["predictions"][0]["label"] == 0
    curves = json.loads(command("affine", "--data", "stripes.npz", "--model", "large.keras", "--json").out)
    shifted = {row["amount"]: row["accuracy"] for row in curves["rows"] if row["transform"] == "shift"}
    assert shifted[6] < shifted[0] == 1
    assert is_drawn(answers["picture"])
    assert is_drawn(curves["picture"])


def test_evaluate_scales_the_default_radius_to_the_bounds(command, files):
    flags = ["--data", "numbered", "--steps", 2, "--bounds", -1, 1, "--out", "out", "--json"]
    result = json.loads(command("evaluate", "small.keras", *flags).out)
    assert (result["clean_accuracy"], result["settings"]["threat"]["epsilon"]) == (1, 16 / 255)
    assert is_drawn("out/signs.png")


@pytest.mark.slow
def test_train_adversarially_repeat_and_export(command, tmp_path):
    write_class_folders(tmp_path / "mine", 90)
    flags = [
        "--data",
        "mine",
        "--model",
        "LeNet",
        "--epochs",
        2,
        "--batch-size",
        8,
        "--epsilon",
        "4/255",
        "--out",
        "run",
    ]
    result = json.loads(command("train", *flags, "--json").out)
    assert (result["examples"], result["clean_accuracy"], result["settings"]["threat"]["epsilon"]) == (18, 1, 4 / 255)
    assert capsnet_gtsrb.get_recipe("lenet", "run").is_attacked(1)
    command("export", "run", "--out", "base")
    assert "upright" in command("predict", "base", "mine/upright/1.png").out.split()


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        pytest.param("fast", {"epsilon": 0.01, "steps": 1}, marks=pytest.mark.slow),
        ("paper", {"learning_rate": 1e-3, "augmentation": "none"}),
    ],
)
def test_a_small_capsulenet_learns_and_resumes(name, changes):
    images, labels = stripes(90)
    data = pc_adv.Examples(to_inputs(images), labels).split(0.1)
    recipe = capsnet_gtsrb.get_recipe("capsnet", name, epochs=2, batch_size=8, **changes)

    def train(*callbacks):
        model = capsnet_gtsrb.CapsuleNet(3, filters=8, capsule_types=1, initialisation=recipe.initialisation)
        return capsnet_gtsrb.train(model, *data, recipe, callbacks=callbacks)

    with pytest.raises(ZeroDivisionError):
        train(keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: 1 / 0))
    run = train()
    assert run.history[1]["loss"] < run.history[0]["loss"]
    assert (run.card["clean_accuracy"], run.card["model"]["options"]["routing"]) == (1, 3)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("attack --image names.txt", "names.txt: it is damaged, or not one of"),
        ("attack --image photo.png --crop 1,2,3", "four whole numbers"),
        ("attack --crop 0,0,9,9", "needs an --image"),
        ("attack --model large.keras --target fifth", "only 3 classes"),
        ("attack --model large.keras --window 4", "must be odd"),
        ("attack --model large.keras --delta 25", "between 1/255 and 1"),
        ("attack --model large.keras --d-max nan", "--d-max must be a finite"),
        ("attack --model large.keras --out photo.png", "cannot use photo.png"),
        ("attack --model pointnet-max-at", "pc-adv|not images"),
        ("affine --model large.keras --zoom 0", "zoom above 0"),
        ("affine --data numbered --rotate 3", "Leave out"),
        ("evaluate large.keras --data numbered --epsilon 8/0", "fraction such as 8/255"),
        ("evaluate large.keras --data nowhere", "nowhere does not exist"),
        ("train --model resnet", "one of capsnet, lenet, vgg"),
        ("train --model vgg --routing 2", "no capsules"),
        ("reproduce table9", "one of capsattack"),
        ("import-tf1 nowhere --out a.keras", "nowhere.index does not exist"),
        ("import-tf1 nowhere --out large.keras", "already exists"),
    ],
)
def test_bad_input_gives_one_line_and_status_2(command, files, monkeypatch, arguments, message):
    monkeypatch.setattr("pc_adv.data.downloads.Download.fetch", None)
    printed = command(*arguments.split(), status=2)
    assert (printed.out, len(printed.err.splitlines())) == ("", 1)
    assert any(option in printed.err for option in message.split("|"))
