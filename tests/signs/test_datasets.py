import os
import pickle

import numpy as np
import pytest

from capsnet_gtsrb import load_data, load_splits
from capsnet_gtsrb.data.classes import GTSRB_CLASSES
from capsnet_gtsrb.data.images import to_inputs, write_image
from capsnet_gtsrb.data.pickles import tracks_by_position
from pc_adv import InputError
from pc_adv.data.downloads import Download
from tests.signs.helpers import noise, write_class_folders

TEST_IMAGES = noise(3, 32, 32, 3)
TABLE = "Filename;Width;ClassId\n00000.ppm;32;14\n00001.ppm;32;0\n00002.ppm;32;42\n"


def write_official(train, test, labels):
    for label, track, frame in np.ndindex(2, 4, 3):
        path = train / f"Final_Training/Images/{label:05d}/{track:05d}_{frame:05d}.ppm"
        write_image(path, np.full((40, 36, 3), 10 * track + 100 * label, np.uint8))
    for number, image in enumerate(TEST_IMAGES):
        write_image(test / f"Final_Test/Images/{number:05d}.ppm", image)
    labels.mkdir(parents=True, exist_ok=True)
    (labels / "GT-final_test.csv").write_text(TABLE)


def assert_official(training, test):
    assert (test.labels.tolist(), test.name, test.class_names) == ([14, 0, 42], "GTSRB", GTSRB_CLASSES)
    np.testing.assert_array_equal(test.inputs(), to_inputs(TEST_IMAGES))
    rest, held_out = training.split(0.1)
    assert (len(rest), len(held_out)) == (18, 6)
    assert not set(rest.inputs().ravel()) & set(held_out.inputs().ravel())


@pytest.mark.parametrize(
    ("places", "argument"),
    [
        (("d", "d", "d"), "d"),
        (("d/GTSRB", "d/GTSRB", "d"), "d"),
        (("d/GTSRB", "d/GTSRB", "d"), "d/GTSRB"),
        (("d/a/GTSRB", "d/b/GTSRB", "d/c"), "d"),
    ],
)
def test_the_official_archives_however_they_were_unpacked(places, argument, tmp_path):
    write_official(*(tmp_path / place for place in places))
    assert_official(*load_splits(argument))


def test_a_download_by_name_fetches_only_what_the_split_needs(tmp_path, monkeypatch):
    write_official(tmp_path / "a/GTSRB", tmp_path / "b/GTSRB", tmp_path / "c")
    fetched = []
    folders = {"gtsrb-train": "a", "gtsrb-test": "b", "gtsrb-test-labels": "c"}
    monkeypatch.setattr(Download, "fetch", lambda self: fetched.append(self.name) or tmp_path / folders[self.name])
    load_data("GTSRB")
    assert fetched == ["gtsrb-test", "gtsrb-test-labels"]
    assert_official(*load_splits("gtsrb"))


@pytest.mark.parametrize(
    "table",
    [
        TABLE.replace(";", ","),
        TABLE.replace(";", "\t").lower(),
        "\ufeffGTSRB test labels, 2011\r\n\r\n" + TABLE.replace("\n", ";\r\n;;;\r\n"),
        'Class ID, "Path"\n14.0, "00000.ppm"\n0,.\\00001.ppm\n42,00002.ppm',
    ],
)
def test_a_label_table_as_a_spreadsheet_saves_it(table, tmp_path):
    write_official(tmp_path, tmp_path, tmp_path)
    (tmp_path / "GT-final_test.csv").write_text(table, newline="")
    assert_official(*load_splits("."))


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (None, "GTSRB_Final_Test_GT.zip"),
        ("Filename;Width\n00000.ppm;32", "header with ClassId"),
        ("Filename;ClassId\n", "lists no images"),
        (TABLE + "00003.ppm;3", "line 5"),
        (TABLE + "#REF!;32;1", "#REF!: there is no such file"),
        (TABLE + "00003.ppm;32;1", "00003.ppm: there is no such file"),
        (TABLE + "00000.ppm;32;1", "second class"),
        (TABLE.replace("42", "43"), "only 43 class names"),
    ],
)
def test_a_bad_label_table(table, message, tmp_path):
    write_official(tmp_path, tmp_path, tmp_path)
    (tmp_path / "GT-final_test.csv").write_text(table) if table else (tmp_path / "GT-final_test.csv").unlink()
    with pytest.raises(InputError, match=message):
        load_data(".")


def test_the_real_official_and_kaggle_files_agree(sample_signs):
    for official, kaggle in zip(*(load_splits(sample_signs / name) for name in ("official", "kaggle")), strict=True):
        official, kaggle = (
            sorted((label, image.tobytes()) for label, image in zip(one.labels, one.inputs(), strict=True))
            for one in (official, kaggle)
        )
        assert official == kaggle
    names = [line.partition(",")[2] for line in (sample_signs / "signnames.csv").read_text().splitlines()[1:]]
    assert tuple(names) == GTSRB_CLASSES


def test_validation_on_gtsrb_has_the_papers_size(gtsrb, monkeypatch):
    monkeypatch.setattr("capsnet_gtsrb.data.datasets.read_image", lambda path, shape: np.zeros(shape, np.uint8))
    training = load_data(gtsrb, "train", shape=(1, 1, 3))
    assert {tuple(map(len, training.split(0.1, seed))) for seed in range(20)} == {(34_799, 4_410)}


def tracks(lengths, first=0):
    return np.concatenate([np.full((n, 32, 32, 3), first + 9 * number, np.uint8) for number, n in enumerate(lengths)])


@pytest.mark.parametrize("protocol", [2, 3, 5])
def test_udacitys_pickles(protocol, tmp_path):
    contents = {
        "train": (np.concatenate([tracks([30, 29, 30]), tracks([30, 30], 100)]), np.repeat([33, 2], [89, 60])),
        "valid": (tracks([30], 200), np.full(30, 33)),
        "test": (TEST_IMAGES, np.uint8([14, 0, 42])),
    }
    for name, (images, labels) in contents.items():
        stored = pickle.dumps({"features": images, "labels": labels, "sizes": [(np.uint8(32), 32)]}, protocol)
        (tmp_path / f"{name}.p").write_bytes(stored.replace(b"cnumpy._core", b"cnumpy.core"))
    training, test = load_splits(".")
    np.testing.assert_array_equal(test.inputs(), to_inputs(TEST_IMAGES))
    for seed in range(8):
        rest, held_out = training.split(0.25, seed)
        assert (len(rest), len(held_out)) == (119, 60)
        assert not set(rest.inputs()[:, 0, 0, 0]) & set(held_out.inputs()[:, 0, 0, 0])
    assert tracks_by_position(tracks([60]), np.arange(60) % 2) is None


class MakesFolder:
    def __reduce__(self):
        return os.mkdir, ("made",)


@pytest.mark.parametrize(
    ("stored", "message"),
    [
        (pickle.dumps({"features": MakesFolder()}), "mkdir, but only NumPy arrays"),
        (pickle.dumps({"features": np.array([MakesFolder()])}), "array of object"),
        (b"cnumpy\nload\n.", "numpy.load, but only"),
        (pickle.dumps([1]), "dictionary with features"),
        (pickle.dumps({"features": np.zeros((1, 2, 2, 3)), "labels": [0]}), "must be uint8"),
        (pickle.dumps({"features": TEST_IMAGES})[:200], "cut off"),
    ],
    ids=range(6),
)
def test_a_pickle_that_is_not_just_arrays_is_refused(stored, message, tmp_path):
    (tmp_path / "test.p").write_bytes(stored)
    with pytest.raises(InputError, match=message):
        load_data(".")
    assert not (tmp_path / "made").exists()


def test_class_folders_by_number_or_by_name(tmp_path):
    numbered = load_data(
        write_class_folders(tmp_path / "numbered", 3, ("10", "2", "00014")), shape=(8, 8, 1), bounds=(0, 255)
    )
    assert (numbered.labels.tolist(), numbered.class_names, numbered.shape) == ([14, 10, 2], None, (8, 8, 1))
    assert numbered.inputs().max() > 100
    named = load_data(write_class_folders(tmp_path / "named", 3, ("stop", "keep_left", "Speed limit 30 kmh")))
    assert named.relabelled(GTSRB_CLASSES).labels.tolist() == [1, 39, 14]
