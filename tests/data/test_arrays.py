import errno
import io
import os
import shutil
import zipfile
from pathlib import Path
from types import SimpleNamespace

import h5py
import numpy as np
import pytest

from pc_adv import InputError
from pc_adv.data import arrays
from tests.clouds.layouts import write_h5
from tests.helpers import normal

DATA, LABELS, NAMES = normal(4, 5, 3), [2, 0, 10, 2], [f"{letter}ug" for letter in "mlkjihgfedc"]
TEXT = [NAMES[label] for label in LABELS]


def read(suffix=".npz", **content):
    path = Path(f"a{suffix}")
    write_h5(path, **content) if suffix == ".h5" else np.savez(path, **content)
    return arrays.read_arrays([path])


@pytest.mark.parametrize("suffix", [".npz", ".h5"])
@pytest.mark.parametrize(
    "content",
    [
        {"label": np.eye(11)[LABELS]},
        {"LABEL": np.eye(11, dtype=bool)[LABELS], "Classes": NAMES},
        {"label": 0.9 * np.eye(11)[LABELS] + 0.1 / 11},
        {"label": TEXT, "classes": NAMES},
        {"label": [name.upper().encode() for name in TEXT], "classes": NAMES},
        {"label": [str(label) for label in LABELS]},
    ],
    ids=["one-hot", "booleans", "smoothed", "names", "capitals as bytes", "digits"],
)
def test_every_form_of_label_gives_the_same_numbers(suffix, content):
    inputs, labels, names = read(suffix, Data=DATA, **content)
    np.testing.assert_array_equal(inputs, DATA)
    assert (labels.tolist(), names) == (LABELS, tuple(NAMES) if len(content) == 2 else None)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({"label": np.ones((4, 3))}, "row 0 is not one-hot"),
        ({"label": np.eye(4), "classes": NAMES}, "4 columns for 11 classes"),
        ({"label": TEXT, "classes": NAMES[:5]}, "'cug' is not among its classes"),
        ({"label": [0, 1, 2, 2 * 10**9]}, "label 2,000,000,000, over the limit"),
        ({"label": LABELS, "Label": LABELS}, "both label and Label"),
    ],
)
def test_bad_labels_are_named(content, message):
    with pytest.raises(InputError, match=message):
        read(data=DATA, **content)


def test_a_pair_of_npy_files(tmp_path):
    first = tmp_path / "data_shear_1.npy"
    np.save(first, DATA)
    assert arrays.array_file(tmp_path) is arrays.array_file(first) is None
    np.save("Label.npy", np.c_[LABELS])
    assert arrays.array_file(tmp_path) == first
    np.save("data_shear_2.npy", DATA)
    with pytest.raises(InputError, match=r"data_shear_1.npy, data_shear_2.npy\). Say which"):
        arrays.array_file(tmp_path)
    inputs, labels, _ = arrays.read_arrays([arrays.array_file(first)])
    assert (inputs.tolist(), labels.tolist()) == (DATA.tolist(), LABELS)


def claim_npz():
    with zipfile.ZipFile("a.npz", "w") as archive:
        for name, shape in (("data", (10**9, 1024, 3)), ("label", (10**9,))):
            header = io.BytesIO()
            np.lib.format.write_array_header_1_0(header, {"descr": "<f4", "fortran_order": False, "shape": shape})
            archive.writestr(f"{name}.npy", header.getvalue() + bytes(99))
    return Path("a.npz")


def claim_h5(chunks=None):
    with h5py.File("a.h5", "w") as file:
        data = file.create_dataset("data", (10**9, 1024, 3), "f4", chunks=chunks)
        file.create_dataset("label", (10**9,), "i8")
        if chunks:
            data[0] = 1
    return Path("a.h5")


@pytest.mark.parametrize("write", [claim_npz, claim_h5, lambda: claim_h5((1, 1024, 3))])
def test_a_false_size_is_refused_before_anything_is_allocated(write, monkeypatch):
    monkeypatch.setattr(arrays, "allocate", None)
    with pytest.raises(InputError, match=r"data claims the shape \(1000000000, 1024, 3\)"):
        arrays.read_arrays([write()])


@pytest.mark.parametrize("can_fallocate", [True, False], ids=["Linux", "Windows and macOS"])
@pytest.mark.parametrize(("suffix", "order"), [(".npz", "C"), (".npz", "F"), (".h5", "C")])
def test_large_data_streams_to_a_map_that_leaves_no_file(monkeypatch, suffix, order, can_fallocate):
    monkeypatch.setattr(arrays, "MEMORY_BYTES", 10)
    monkeypatch.setattr(arrays, "BLOCK_BYTES", 56)
    if not can_fallocate:
        monkeypatch.delattr(os, "posix_fallocate", raising=False)
    inputs, _, _ = read(suffix, data=DATA.astype(">f8", order=order), label=LABELS)
    assert isinstance(inputs, np.memmap)
    np.testing.assert_array_equal(inputs, DATA)
    assert not any(Path(".cache").iterdir())


def test_a_full_disk_is_an_error_before_the_map_is_made(monkeypatch):
    def fill_up(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(arrays, "MEMORY_BYTES", 10)
    monkeypatch.setattr(os, "posix_fallocate", fill_up, raising=False)
    with pytest.raises(OSError, match="No space"):
        arrays.allocate((9, 9))
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=10**9))
    with pytest.raises(InputError, match=r"needs 12.0 GB .* 1.0 GB free"):
        arrays.allocate((10**6, 1000, 3))
