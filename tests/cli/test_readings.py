"""Synthetic data in the forms that users store it in, against models that are right on all of it."""

import json
import sys
import types
import unicodedata
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import capsnet_gtsrb.cli
import pc_adv
from pc_adv import cli
from pc_adv.clouds.data.published import MODELNET10_CLASSES
from pc_adv.clouds.geometry import normalise
from tests.helpers import linear_model

NAMES = [f"{letter}-shape" for letter in "abcdefghijkl"]
RANDOM = np.random.default_rng(0)
PROTOTYPES = np.array([normalise(cloud) for cloud in RANDOM.normal(size=(12, 8, 3))])
LABELS = np.arange(48) % 12
CLOUDS = np.array([normalise(cloud) for cloud in PROTOTYPES[LABELS] + RANDOM.normal(0, 0.02, (48, 8, 3))])
PICTURES = RANDOM.integers(0, 256, (12, 4, 4, 3)).astype("uint8")


def nearest(prototypes, columns=slice(None)):
    def scores(inputs):
        offsets = np.asarray(inputs)[:, None, ..., columns] - prototypes
        distances = np.square(offsets).reshape(*offsets.shape[:2], -1).mean(axis=-1)
        return -np.minimum(distances, prototypes.var() / 4)  # It knows nothing of an input that is far from all.

    scores.input_shape = (None, *prototypes.shape[1:])
    return scores


@pytest.fixture(autouse=True)
def theirs(monkeypatch):
    module = types.ModuleType("theirs")
    module.plain, module.millimetres = nearest(PROTOTYPES), nearest(PROTOTYPES * 500)
    module.ten, module.weak = nearest(PROTOTYPES[:10]), nearest(PROTOTYPES * np.arange(1, 13)[:, None, None] ** 3)
    module.pixels_1, module.pixels_255 = nearest(PICTURES / 255), nearest(PICTURES.astype(float))
    module.centred_bgr = nearest(PICTURES[..., ::-1] / 127.5 - 1)
    monkeypatch.setitem(sys.modules, "theirs", module)
    return module


@pytest.fixture
def measure(run_command):
    def run(model, data, *flags, main=cli.main, status=0):
        attack = [] if "--attack" in flags else ["--attack", "none"]
        printed = run_command(main, "evaluate", model, "--data", data, *attack, *flags, "--json", status=status)
        return printed.err if status else json.loads(printed.out)

    return run


def arrays(clouds=CLOUDS, labels=LABELS, **more):
    np.savez("data.npz", data=clouds, label=labels, **more)
    return "data.npz"


def folders(names, clouds=CLOUDS, without=None):
    for number, (cloud, label) in enumerate(zip(clouds, LABELS, strict=True)):
        if label < len(names):
            Path("data", names[label]).mkdir(parents=True, exist_ok=True)
            if label != without:
                np.save(f"data/{names[label]}/{number}.npy", cloud)
    return "data"


def pair():
    Path("pair").mkdir()
    np.save("pair/data_shear_1.npy", CLOUDS)
    np.save("pair/label.npy", LABELS[:, None])
    return "pair"


def names_file(names):
    Path("names.txt").write_text("\n".join(names), encoding="utf-8")
    return "--classes", "names.txt"


STORED = {
    "z up": lambda: arrays(CLOUDS[..., [0, 2, 1]]),
    "y down": lambda: arrays(CLOUDS * [1, -1, -1]),
    "far away and large": lambda: arrays(CLOUDS * 500 + 9000),
    "labels from 1": lambda: arrays(labels=LABELS + 1),
    "one-hot": lambda: arrays(labels=np.eye(12)[LABELS]),
    "text labels": lambda: arrays(labels=np.array(NAMES[::-1])[LABELS], classes=NAMES[::-1]),
    "a pair": pair,
    "numbered folders": lambda: folders(list(map(str, range(12)))),
    "numbered as text sorts": lambda: folders(sorted(map(str, range(12)))),
    "numbers in names": lambda: folders([f"class{number}" for number in range(12)]),
    "capitals": lambda: folders([name.title() if label % 2 else name for label, name in enumerate(NAMES)]),
    "an empty folder": lambda: folders(NAMES, without=3),
    "z-up files": lambda: folders(NAMES, CLOUDS[..., [0, 2, 1]] * 40),
}


@pytest.mark.parametrize("stored", STORED)
def test_the_reading_that_suits_the_model_is_found(measure, stored):
    assert measure("theirs:plain", STORED[stored]())["clean_accuracy"] == 1


def test_the_reading_is_stated_and_stored_and_a_flag_wins(measure, run_command):
    data = STORED["z up"]()
    printed = run_command(cli.main, "evaluate", "theirs:plain", "--data", data, "--attack", "none", "--out", "out").out
    assert "Z as the vertical axis" in printed
    assert pc_adv.Result.load("out").settings["reading"]["up"] == "z"
    assert measure("theirs:plain", data, "--up", "y")["clean_accuracy"] < 0.8


def test_python_finds_the_axis_and_the_order_too(theirs):
    examples = pc_adv.load_data(folders(list(map(str, range(12))), CLOUDS[..., [0, 2, 1]]), points=8)
    assert pc_adv.evaluate(pc_adv.Victim(theirs.plain), examples).clean_accuracy == 1


def test_files_keep_their_units_for_a_model_that_wants_them(measure):
    result = measure("theirs:millimetres", folders(NAMES, CLOUDS * 500))
    assert (result["clean_accuracy"], result["settings"]["reading"]["rescaled"]) == (1, False)


def test_a_model_with_names_takes_numbered_folders_and_decomposed_names(measure):
    assert measure("theirs:plain", folders(list(map(str, range(12)))), *names_file(NAMES))["clean_accuracy"] == 1
    accented = [f"é{name}" for name in NAMES[::-1]]
    data = arrays(classes=[unicodedata.normalize("NFD", name) for name in accented])
    assert measure("theirs:plain", data, *names_file(accented))["clean_accuracy"] == 1


def test_a_missing_folder_is_refused_unless_the_names_are_a_published_set(measure):
    folders(MODELNET10_CLASSES, without=3)
    Path("data", MODELNET10_CLASSES[3]).rmdir()
    assert measure("theirs:ten", "data")["clean_accuracy"] == 1
    assert "9 classes and the model 12 outputs" in measure("theirs:plain", "data", status=2)


def test_an_order_that_no_rule_gives_is_refused_and_a_file_settles_it(measure):
    own_order = [*NAMES[:6], *NAMES[:5:-1]]
    assert "numbers them otherwise" in measure("theirs:plain", folders(own_order), status=2)
    assert measure("theirs:plain", "data", *names_file(own_order))["clean_accuracy"] == 1


def test_a_weak_model_gets_each_readings_accuracy_and_is_measured_with_a_flag(measure):
    message = measure("theirs:weak", arrays(), status=2)
    assert "8% of 48 with --up y --no-rescale; 8% of 48 with --up z" in message
    assert measure("theirs:weak", "data.npz", "--up", "y")["clean_accuracy"] == 1 / 12


def test_too_few_examples_to_overrule_the_usual_reading(measure):
    assert "too few to be sure" in measure("theirs:plain", arrays(CLOUDS[:6] * [1, -1, -1], LABELS[:6]), status=2)


def test_resampled_modelnet_gives_its_test_list_with_normals(measure, theirs):
    upwards = np.tile([0, 0, 1], (8, 1))
    for number, label in enumerate(LABELS[LABELS < 10]):
        name = MODELNET10_CLASSES[label]
        Path("data", name).mkdir(parents=True, exist_ok=True)
        np.savetxt(f"data/{name}/{name}_{number}.txt", np.c_[PROTOTYPES[label][:, [0, 2, 1]], upwards], delimiter=",")
        with Path("data", f"ModelNet10_{'test' if number < 20 else 'train'}.txt").open("a") as listing:
            print(f"{name}_{number}", file=listing)

    def with_normals(clouds):
        return nearest(PROTOTYPES[:10], slice(3))(clouds) * (
            np.asarray(clouds)[:, :1, 4] - np.asarray(clouds)[:, :1, 5]
        )

    with_normals.points, theirs.with_normals = 8, with_normals
    result = measure("theirs:with_normals", "data")
    assert (result["examples"], result["clean_accuracy"], result["settings"]["data"]["shape"]) == (20, 1, [8, 6])


def test_the_radius_follows_the_datas_size_and_a_number_stays_in_its_units(measure):
    kernel = PROTOTYPES.transpose(1, 2, 0)
    linear_model(kernel).save("unit.keras")
    linear_model(kernel / 500).save("mm.keras")

    def radius(model, clouds, *flags):
        return measure(model, arrays(clouds), "--attack", "fgsm", *flags)["settings"]["threat"]["epsilon"]

    assert radius("unit.keras", CLOUDS) == 0.05
    assert radius("mm.keras", CLOUDS * 500) == 25
    assert radius("mm.keras", CLOUDS * 500, "--epsilon", 3) == 3
    flags = ["--attack", "nes", "--queries", 1, "--epsilon", 50]
    assert measure("theirs:plain", arrays(CLOUDS * 500 + 9000), *flags)["settings"]["threat"][
        "epsilon"
    ] == pytest.approx(0.1, 1e-3)
    uneven = arrays(CLOUDS * np.linspace(100, 900, 48)[:, None, None] + 9000)
    assert "another move in each" in measure("theirs:plain", uneven, *flags, status=2)


def test_a_report_names_the_units_of_rescaled_files():
    from pc_adv.clouds.domain import CLOUDS as DOMAIN

    examples = pc_adv.load_data(folders(NAMES, CLOUDS * 500), points=8)
    settings = {"threat": pc_adv.LinfBall(0.05).describe(), "data": examples.describe(), "reading": examples.reading}
    assert "rescaled to a radius of 1" in DOMAIN.explain(settings)


def test_short_clouds_are_mentioned_and_an_absurd_size_is_refused(run_command):
    np.save("short.npy", CLOUDS[0, :5])
    assert "only 5 of the 8 points" in run_command(cli.main, "predict", "theirs:plain", "short.npy").err
    flags = ["evaluate", "theirs:plain", "--data", folders(NAMES, CLOUDS[:, :7]), "--attack", "none"]
    assert "48 of 48 clouds have fewer than 8 points" in run_command(cli.main, *flags).err
    for command in (flags, ["predict", "theirs:plain", "short.npy"]):
        assert "over the limit" in run_command(cli.main, *command, "--points", 10**9, status=2).err


def test_predict_turns_z_up_files_for_a_shipped_model(run_command, modelnet40):
    test = pc_adv.load_data(modelnet40).sample(60)
    for number, cloud in enumerate(test.inputs()):
        np.save(f"{number}.npy", cloud)
        np.savetxt(f"{number}.xyz", cloud[:, [0, 2, 1]] * 40)
    files = [f"{number}{suffix}" for suffix in (".npy", ".xyz") for number in range(60)]
    answers = json.loads(run_command(cli.main, "predict", "robust", *files, "--json").out)["predictions"]
    assert np.mean([answer["up"] for answer in answers] == np.repeat(["y", "z"], 60)) >= 0.97
    assert np.mean([answer["label"] for answer in answers] == np.tile(test.labels, 2)) > 0.75


def pictures(names=range(12)):
    for number, label in enumerate(LABELS):
        Path("signs", str(names[label])).mkdir(parents=True, exist_ok=True)
        Image.fromarray(PICTURES[label]).save(f"signs/{names[label]}/{number}.png")
    return "signs"


@pytest.mark.parametrize("model", ["pixels_1", "pixels_255", "centred_bgr"])
@pytest.mark.parametrize("data", [pictures, lambda: arrays(PICTURES[LABELS]), lambda: arrays(PICTURES[LABELS] / 255)])
def test_the_pixel_range_and_colours_that_suit_the_model_are_found(measure, model, data):
    assert measure(f"theirs:{model}", data(), main=capsnet_gtsrb.cli.main)["clean_accuracy"] == 1


def test_classes_name_numbered_sign_folders(measure):
    own_order = [7, 3, 11, 0, 5, 1, 9, 2, 10, 4, 8, 6]
    flags = names_file([f"{number:05d}" for number in own_order])
    assert measure("theirs:pixels_1", pictures(own_order), *flags, main=capsnet_gtsrb.cli.main)["clean_accuracy"] == 1


@pytest.mark.parametrize(
    ("model", "flags", "epsilon"),
    [
        ("pixels_255", ["--bounds", 0, 255, "--epsilon", "8/255"], 8),
        ("pixels_255", ["--bounds", 0, 255, "--epsilon", 8], 8),
        ("pixels_255", ["--epsilon", 0.1], 25.5),
        ("centred_bgr", ["--epsilon", "8 / 255"], 16 / 255),
    ],
)
def test_a_radius_over_255_counts_grey_levels(measure, model, flags, epsilon):
    result = measure(
        f"theirs:{model}", pictures(), "--attack", "nes", "--queries", 1, *flags, main=capsnet_gtsrb.cli.main
    )
    assert result["settings"]["threat"]["epsilon"] == pytest.approx(epsilon)


@pytest.mark.parametrize(("levels", "whole_levels"), [(8, 8), (7.6, 7), (0.9, 0)])
def test_what_survives_rounding_is_what_whole_levels_can_do(levels, whole_levels):
    images, kernel = (
        np.random.default_rng(2).integers(20, 235, (80, 4, 4, 1)) / 255,
        np.random.default_rng(1).normal(size=(4, 4, 1, 2)),
    )
    slope = kernel[..., 1] - kernel[..., 0]
    leads = ((images - 0.5) * slope).sum(axis=(1, 2, 3))
    victim = pc_adv.Victim(linear_model(kernel, -kernel.sum(axis=(0, 1, 2)) / 2), bounds=(0, 1))
    examples, ball = pc_adv.Examples(images, (leads > 0).astype(int)), pc_adv.LinfBall(levels / 255)
    summary = pc_adv.evaluate(victim, examples, pc_adv.PGD(steps=30), ball).summary()
    for kind, radius in (("robust", levels), ("rounded", whole_levels)):
        assert summary[f"{kind}_accuracy"] == np.mean(np.abs(leads) > radius / 255 * np.abs(slope).sum())
