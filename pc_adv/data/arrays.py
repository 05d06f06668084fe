"""Inputs and labels from `.h5`, `.npz` and paired `.npy` files of any size, read without running any code."""

import math
import os
import re
import shutil
import tempfile
import zipfile
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import IO

import h5py
import numpy as np

from pc_adv.data.downloads import cache_folder
from pc_adv.data.sources import decoding, naming
from pc_adv.data.stored_labels import StoredArray, numbered, read_classes, read_labels
from pc_adv.support.errors import InputError

MEMORY_BYTES = 1 << 30  # Larger arrays live in a temporary file.
BLOCK_BYTES = 1 << 26
_PAIRED_DATA = re.compile(r"data(_.*)?\.npy", re.IGNORECASE)


def allocate(shape: tuple[int, ...]) -> np.ndarray:
    """An empty float32 array, on disk if it is large."""
    size = 4 * math.prod(shape)
    if size <= MEMORY_BYTES:
        return np.empty(shape, np.float32)
    folder = cache_folder()
    free = shutil.disk_usage(folder).free
    if size > free:
        raise InputError(
            f"Data of shape {list(shape)} needs {size / 1e9:,.1f} GB of scratch space, and {folder} has "
            f"{free / 1e9:,.1f} GB free. Use less data, or set PC_ADV_CACHE to a folder on a larger disk."
        )
    # The system deletes this file when the map goes, on Windows too.
    with tempfile.TemporaryFile(dir=folder) as file:
        # A full disk raises an OSError here. Under a map of a sparse file it would kill the process.
        if hasattr(os, "posix_fallocate"):
            os.posix_fallocate(file.fileno(), 0, size)
        else:
            file.writelines(bytes(min(BLOCK_BYTES, left)) for left in range(size, 0, -BLOCK_BYTES))
        return np.memmap(file, np.float32, "r+", shape=shape)


def array_file(path: Path) -> Path | None:
    """The `.h5` or `.npz` that `path` is, or the `data_*.npy` beside a `label.npy` (ModelNet40-C) that it means."""
    if path.is_file():
        is_paired = _PAIRED_DATA.fullmatch(path.name) and _label_file(path.parent)
        return path if is_paired or path.suffix.lower() in (".h5", ".hdf5", ".npz") else None
    if not path.is_dir() or not _label_file(path):
        return None
    files = sorted(file for file in path.iterdir() if _PAIRED_DATA.fullmatch(file.name))
    if len(files) > 1:
        listed = ", ".join(file.name for file in files[:4]) + (", ..." if len(files) > 4 else "")
        raise InputError(f"{path} holds {len(files)} data sets ({listed}). Say which, as in `data={str(files[0])!r}`.")
    return files[0] if files else None


def _label_file(folder: Path) -> Path | None:
    return next((file for file in folder.iterdir() if file.name.lower() == "label.npy"), None)


def read_arrays(paths: Sequence[Path]) -> tuple[np.ndarray, np.ndarray, tuple[str, ...] | None]:
    """The `data` and `label` arrays of these files, joined, and the class names.

    An `.npy` file is the data, with `label.npy` beside it. Labels are integers, one-hot rows or text.
    Names come from a `classes` array, or from labels that are text. Otherwise there are none.
    An array that claims more than its file holds is refused unread.
    """
    with ExitStack() as stack:
        files = [_opened(path, stack) for path in paths]
        shape, classes, labels = files[0]["data"].shape[1:], None, []
        for path, file in zip(paths, files, strict=True):
            with decoding(path):
                if file["data"].shape[1:] != shape:
                    raise InputError(f"it holds examples of shape {file['data'].shape[1:]}, but {paths[0]} {shape}.")
                listed = read_classes(file["classes"]) if "classes" in file else None
                if classes and listed and listed != classes:
                    raise InputError("it lists other classes than the files before it. Give them all one list.")
                classes = classes or listed
                labels.append(read_labels(file["label"], file["data"].shape[0], classes))
        with naming(paths[0]):
            joined, classes = numbered(np.concatenate(labels), classes)
        inputs = allocate((len(joined), *shape))
        parts = np.split(inputs, np.cumsum([len(own) for own in labels[:-1]], dtype=int))
        for path, file, part in zip(paths, files, parts, strict=True):
            with decoding(path), np.errstate(over="ignore"):
                file["data"].read_direct(part)
                _check_finite(part)
    return inputs, joined, classes


def _opened(path: Path, stack: ExitStack) -> dict[str, StoredArray]:
    arrays: dict[str, StoredArray] = {}
    if path.suffix.lower() == ".npy":
        for key, file in (("data", path), ("label", _label_file(path.parent) or path.with_name("label.npy"))):
            with decoding(file):
                arrays[key] = _NpyArray(stack.enter_context(file.open("rb")), file.stat().st_size, key)
    else:
        with decoding(path):
            arrays = _open_named(path, stack)
    data = arrays["data"]
    if data.dtype.kind not in "fiu" or len(data.shape) < 2 or 0 in data.shape:
        raise InputError(f"{path}: data must be numbers, [examples, ...], not {data.dtype} of shape {data.shape}.")
    return arrays


def _check_finite(inputs: np.ndarray) -> None:
    step = max(1, BLOCK_BYTES // inputs[0].nbytes)
    for start in range(0, len(inputs), step):
        block = inputs[start : start + step]
        finite = np.isfinite(block).reshape(len(block), -1).all(axis=1)
        if not finite.all():
            raise InputError(f"example {start + finite.argmin()} holds NaN or infinite values. Remove it.")


def _open_named(path: Path, stack: ExitStack) -> dict[str, StoredArray]:
    """The `data` and `label` of an `.npz` or HDF5 file, in any letter case, and its `classes` if it has them."""
    if path.suffix.lower() == ".npz":
        archive = stack.enter_context(zipfile.ZipFile(path))
        members = {member.filename.removesuffix(".npy"): member for member in archive.infolist()}
        return {
            key: _NpyArray(stack.enter_context(archive.open(members[name])), members[name].file_size, name)
            for key, name in _stored_names(list(members)).items()
        }
    file = stack.enter_context(h5py.File(path, "r"))
    datasets = [name for name, item in file.items() if isinstance(item, h5py.Dataset) and item.shape is not None]
    return {key: _fully_written(file[name], name) for key, name in _stored_names(datasets).items()}


def _stored_names(names: list[str]) -> dict[str, str]:
    found: dict[str, str] = {}
    for name in names:
        if name.lower() in ("data", "label", "classes") and found.setdefault(name.lower(), name) != name:
            raise InputError(f"it has both {found[name.lower()]} and {name}. Remove or rename one.")
    if "data" not in found or "label" not in found:
        raise InputError(f"it needs arrays called data and label, but has: {', '.join(names) or 'none'}.")
    return found


def _fully_written(dataset: h5py.Dataset, name: str) -> h5py.Dataset:
    # HDF5 gives zeros for whatever was declared and never written.
    if dataset.chunks:
        chunks = math.prod(-(-size // step) for size, step in zip(dataset.shape, dataset.chunks, strict=True))
        is_written = dataset.id.get_num_chunks() >= chunks
    else:
        is_written = dataset.is_virtual or dataset.size == 0 or dataset.id.get_storage_size() > 0
    if not is_written:
        raise InputError(f"{name} claims the shape {dataset.shape}, but not all of it was written. Write it again.")
    return dataset


class _NpyArray:
    """NumPy's format, streamed as h5py streams its own. A mapped file could not be deleted or replaced on Windows."""

    def __init__(self, file: IO[bytes], size: int, name: str) -> None:
        major, _ = np.lib.format.read_magic(file)
        read_header = np.lib.format.read_array_header_1_0 if major == 1 else np.lib.format.read_array_header_2_0
        self.shape, self._is_fortran, self.dtype = read_header(file)
        self._file, self._start = file, file.tell()
        if self.dtype.hasobject:
            raise InputError(f"{name}: Object arrays cannot be loaded, as they can run code. Save numbers or text.")
        if not 0 <= math.prod(self.shape) * max(self.dtype.itemsize, 1) <= size - self._start:
            raise InputError(f"{name} claims the shape {self.shape}, but holds only {size:,} bytes. It is cut off.")

    def read_direct(self, target: np.ndarray) -> None:
        """Fill a contiguous array of this shape, a block at a time."""
        self._file.seek(self._start)
        flat = target.T.flat if self._is_fortran else target.reshape(-1)
        step = max(1, BLOCK_BYTES // self.dtype.itemsize)
        for start in range(0, target.size, step):
            count = min(step, target.size - start)
            flat[start : start + count] = np.frombuffer(self._file.read(count * self.dtype.itemsize), self.dtype, count)

    def __array__(self, dtype: object = None, copy: object = None) -> np.ndarray:
        self.read_direct(values := np.empty(self.shape, self.dtype))
        return values
