import numpy as np
import pytest

import pc_adv
from pc_adv import InputError, load_data, load_splits
from pc_adv.clouds.data import class_folders
from pc_adv.clouds.data.published import MODELNET10_CLASSES, MODELNET40_CLASSES
from pc_adv.data import arrays
from tests.clouds.layouts import write_box, write_h5, write_pointnet_layout
from tests.helpers import normal


def longest_axes(examples):
    return np.ptp(examples.inputs(), axis=1).argmax(axis=1).tolist()


def test_pointnet_layout_gives_the_first_1024_points(tmp_path):
    training, test = load_splits(write_pointnet_layout(tmp_path / "set"))
    assert (training.name, training.class_names) == ("set", ("one", "two", "three"))
    assert training.labels.tolist() == [0, 1, 2, 0, 0, 1, 2]
    np.testing.assert_array_equal(test.inputs(), normal(5, 2048, 3, seed=5)[:, :1024])
    (tmp_path / "set" / "ply_data_train1.h5").unlink()
    with pytest.raises(InputError, match=r"lists ply_data_train1\.h5"):
        load_splits("set")


def test_princeton_meshes_are_turned_upright_and_cached(tmp_path, monkeypatch):
    root = tmp_path / "unpacked" / "ModelNet10"
    for name in MODELNET10_CLASSES:
        for split in ("train", "test"):
            write_box(root / name / split / f"{name}_1.off", (1, 2, 9))
    (root / "README.txt").write_text("About")
    (root / "bed" / "train" / "._bed_1.off").write_bytes(b"\0")
    (tmp_path / "unpacked" / "__MACOSX").mkdir()
    test = load_data("unpacked", points=200)
    assert (test.name, test.labels.tolist(), test.shape) == ("ModelNet10", list(range(10)), (200, 3))
    assert "academic" in test.terms
    assert longest_axes(test) == [1] * 10
    assert longest_axes(load_data(root, points=200, up="y")) == [2] * 10

    with monkeypatch.context() as patch:
        patch.setattr(class_folders, "read_cloud", None)
        np.testing.assert_array_equal(load_data(root, points=200).inputs(), test.inputs())
    write_box(root / "bathtub" / "test" / "bathtub_1.off", (90, 2, 1))
    assert longest_axes(load_data(root, points=200))[:2] == [0, 1]


@pytest.mark.parametrize("pattern", ["{name}/{split}", "{split}/{name}", "{name}/{split}/more"])
def test_a_users_folder_with_splits(tmp_path, pattern):
    for name, extents in (("wide", (9, 1, 1)), ("deep", (1, 1, 9))):
        for split in ("Train", "val", "TEST"):
            write_box(tmp_path / "mine" / pattern.format(name=name, split=split) / "a.stl", extents)
    training, test = load_splits("mine", points=64)
    assert (len(training), test.class_names, longest_axes(test)) == (4, ("deep", "wide"), [2, 0])


def test_a_folder_without_splits_is_evaluated_whole_and_divided_for_training(tmp_path):
    (tmp_path / "mine" / "small").mkdir(parents=True)
    for number in range(5):
        write_box(tmp_path / "elsewhere" / f"{number}.ply", (1, 2, 3 + number))
        np.savetxt(f"mine/small/{number}.XYZ", normal(20, 3, seed=number))
    (tmp_path / "mine" / "linked").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "mine" / "small" / "README.txt").write_text("Scans of small things")
    training, test = load_splits("mine", points=32)
    assert (len(load_data("mine", points=32)), training.shape, test.labels.tolist()) == (10, (32, 3), [0, 1])
    assert not set(training.indices) & set(test.indices)


def test_the_resampled_modelnet_keeps_its_official_split(tmp_path):
    for name in ("bed", "night_stand"):
        (tmp_path / "set" / name).mkdir(parents=True)
        for number in (1, 2, 3):
            np.savetxt(f"set/{name}/{name}_{number}.txt", normal(20, 6), delimiter=",")
    (tmp_path / "set" / "modelnet40_train.txt").write_text("bed_1\nbed_2\nnight_stand_1\nnight_stand_2\n")
    (tmp_path / "set" / "modelnet40_test.txt").write_text("bed_3\nnight_stand_3\n")
    assert [part.labels.tolist() for part in load_splits("set")] == [[0, 0, 1, 1], [0, 1]]


def test_broken_files_in_a_folder_are_all_named(tmp_path):
    write_box(tmp_path / "mine" / "a" / "good.obj", (1, 1, 1))
    write_box(tmp_path / "mine" / "b" / "empty.obj", (1, 1, 1)).write_text("")
    (tmp_path / "mine" / "b" / "flat.xyz").write_text("1 1 1\n1 1 1\n")
    with pytest.raises(InputError, match=r"2 of 3 files.*empty\.obj: it is empty.*flat\.xyz: all its points"):
        load_data("mine")
    assert not list((tmp_path / ".cache").rglob("*.npy"))


def test_scanobjectnn_variants(tmp_path):
    files = {"main_split/{}_objectdataset.h5": 2, "main_split_nobg/{}_objectdataset.h5": 3}
    files["main_split/{}_objectdataset_augmentedrot_scale75.h5"] = 4
    for pattern, size in files.items():
        for split, count in (("training", 2 * size), ("test", size)):
            clouds = normal(count, 2048, 3) * 3 + 5
            write_h5(
                tmp_path / "h5_files" / pattern.format(split), data=clouds, label=np.arange(count), mask=clouds[..., 0]
            )
    training, test = load_splits("h5_files", points=2048)
    assert (len(training), len(test), test.name, test.class_names[14]) == (4, 2, "ScanObjectNN OBJ_BG", "toilet")
    np.testing.assert_allclose(test.inputs().mean(axis=1), 0, atol=1e-5)
    np.testing.assert_allclose(np.linalg.norm(test.inputs(), axis=2).max(axis=1), 1, atol=1e-5)
    assert len(load_data("h5_files/main_split_nobg")) == len(load_data("h5_files/main_split", variant="obj_only")) == 3
    assert len(load_data("h5_files/main_split", variant="PB_T50_RS")) == 4
    with pytest.raises(InputError, match="augmented25rot"):
        load_data("h5_files", variant="pb_t25_r")


@pytest.mark.parametrize("memory", [arrays.MEMORY_BYTES, 200], ids=["in memory", "on disk"])
@pytest.mark.parametrize("suffix", [".h5", ".npz"])
def test_lone_arrays_are_used_as_stored(tmp_path, monkeypatch, suffix, memory):
    monkeypatch.setattr(arrays, "MEMORY_BYTES", memory)
    content, path = (
        {"data": normal(4, 1500, 6) * 50, "Label": np.array([[1.0], [0], [2], [1]])},
        tmp_path / f"a{suffix}",
    )
    write_h5(path, **content) if suffix == ".h5" else np.savez_compressed(path, **content)
    examples = load_data(path)
    assert (examples.name, examples.labels.tolist(), examples.classes) == (path.name, [1, 0, 2, 1], 3)
    np.testing.assert_array_equal(examples.inputs(), content["data"])
    assert isinstance(arrays.read_arrays([path])[0], np.memmap) == (memory == 200)
    assert load_data(path, points=100).shape == (100, 6)


def test_class_names_come_from_text_labels_or_a_classes_array(tmp_path):
    np.savez("text.npz", data=normal(3, 4, 3), label=["mug", "cup", "mug"])
    write_h5(tmp_path / "listed.h5", data=normal(3, 4, 3), label=[1, 0, 1], classes=["cup", "mug"])
    for examples in (load_data("text.npz"), load_data("listed.h5")):
        assert (examples.class_names, examples.labels.tolist()) == (("cup", "mug"), [1, 0, 1])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({"points": normal(2, 4, 3), "label": [0, 1]}, "called data and label, but has: points, label"),
        ({"data": normal(2, 4, 3), "label": [0, 1, 1]}, "one class for each of 2"),
        ({"data": normal(2, 4, 3), "label": [0.5, 1]}, "whole numbers"),
        ({"data": normal(2, 4, 3), "label": [-1, 1]}, "count from 0"),
        ({"data": normal(2, 4, 3) * [[[1]], [[np.nan]]], "label": [0, 1]}, "example 1 holds NaN"),
        ({"data": normal(2, 3, 64), "label": [0, 1]}, "Transpose"),
        ({"data": normal(2, 12), "label": [0, 1]}, r"\[examples, points, 3\]"),
        ({"data": np.array([{}, {}]), "label": [0, 1]}, "Object arrays cannot be loaded"),
    ],
)
def test_bad_arrays_are_named(content, message):
    np.savez("bad.npz", **content)
    with pytest.raises(InputError, match=message):
        load_data("bad.npz")


@pytest.mark.parametrize("name", ["cut.h5", "cut.npz"])
def test_cut_arrays_are_refused(tmp_path, name):
    content, path = {"data": normal(9, 99, 3), "label": np.arange(9)}, tmp_path / name
    write_h5(path, **content) if name.endswith("h5") else np.savez(path, **content)
    path.write_bytes(path.read_bytes()[:5000])
    with pytest.raises(InputError, match="cut off"):
        load_data(path)


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        ("nowhere", {}, "does not exist"),
        (".", {}, "holds no data set"),
        ("scanobjectnn", {}, "signed agreement"),
        ("shapes", {"up": "w"}, "`up` must be one of"),
        ("shapes", {"variant": "obj_bg"}, "`variant` is for"),
    ],
)
def test_bad_sources_are_named(source, options, message):
    with pytest.raises(InputError, match=message):
        load_data(source, **options)


def test_shapes_are_repeatable_and_called_synthetic(shapes):
    training, test = shapes
    assert pc_adv.load_data("shapes", points=64).describe() == test.describe()
    assert "synthetic" in test.name
    assert not np.allclose(training.inputs(slice(8)), test.inputs(slice(8)), atol=0.1)


def test_real_modelnet40(modelnet40):
    training, test = load_splits(modelnet40)
    assert (test.name, list(test.class_names), len(test)) == ("ModelNet40", MODELNET40_CLASSES, 2468)
    assert len(training) in (9840, 9843)


def test_real_modelnet10(modelnet10):
    test = load_data(modelnet10)
    assert (test.name, test.shape, len(set(test.labels))) == ("ModelNet10", (1024, 3), 10)
