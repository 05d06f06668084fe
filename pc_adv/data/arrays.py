"""Inputs and labels from `.h5`, `.npz` and paired `.npy` files of any size, read without running any code."""

import math
import os
import re
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO

import numpy as np

from pc_adv.data.downloads import cache_folder
from pc_adv.data.stored_arrays import BLOCK_BYTES, NpyArray, StoredArray, open_arrays
from pc_adv.data.stored_labels import numbered, read_classes, read_labels
from pc_adv.support.errors import InputError, first_line

ARRAY_SUFFIXES = (".h5", ".hdf5", ".npz")
MEMORY_BYTES = 1 << 30  # Larger arrays live in a temporary file.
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
        _reserve(file, size)
        return np.memmap(file, np.float32, "r+", shape=shape)


def _reserve(file: IO[bytes], size: int) -> None:
    """A full disk raises an OSError here. Under a map of a sparse file it would kill the process."""
    if hasattr(os, "posix_fallocate"):
        os.posix_fallocate(file.fileno(), 0, size)
        return
    for start in range(0, size, BLOCK_BYTES):
        file.write(bytes(min(BLOCK_BYTES, size - start)))
    file.flush()


def paired_data_file(path: Path) -> Path | None:
    """The `data_*.npy` beside a `label.npy`, as ModelNet40-C has them, that this file or folder stands for."""
    if path.is_file():
        return path if _PAIRED_DATA.fullmatch(path.name) and _label_file(path.parent) else None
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
    """
    with ExitStack() as stack:
        files = [_opened(path, stack) for path in paths]
        shape, classes = files[0]["data"].shape[1:], _classes(paths, files)
        labels = []
        for path, file in zip(paths, files, strict=True):
            if file["data"].shape[1:] != shape:
                raise InputError(f"{path} holds examples of shape {file['data'].shape[1:]}, but {paths[0]} {shape}.")
            with _reading(path):
                labels.append(read_labels(path, file["label"], file["data"].shape[0], classes))
        joined, classes = numbered(paths[0], np.concatenate(labels), classes)
        inputs, start = allocate((len(joined), *shape)), 0
        for path, file in zip(paths, files, strict=True):
            part = inputs[start : start + file["data"].shape[0]]
            with _reading(path), np.errstate(over="ignore"):
                file["data"].copy_into(part)
            _check_finite(path, part)
            start += len(part)
    return inputs, joined, classes


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (OSError, ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"Cannot read {path}: {first_line(error)}. It may be damaged or cut off.") from error


def _opened(path: Path, stack: ExitStack) -> dict[str, StoredArray]:
    if path.suffix.lower() == ".npy":
        label = _label_file(path.parent) or path.with_name("label.npy")
        arrays = {"data": _open_npy(path, stack), "label": _open_npy(label, stack)}
    else:
        with _reading(path):
            arrays, names = open_arrays(path, ("data", "label", "classes"), stack)
        if "data" not in arrays or "label" not in arrays:
            raise InputError(f"{path} needs arrays called data and label, but has: {', '.join(names) or 'none'}.")
    data = arrays["data"]
    if data.dtype.kind not in "fiu" or len(data.shape) < 2 or 0 in data.shape:
        raise InputError(f"{path}: data must be numbers, [examples, ...], not {data.dtype} of shape {data.shape}.")
    return arrays


def _open_npy(path: Path, stack: ExitStack) -> StoredArray:
    with _reading(path):
        return NpyArray(stack.enter_context(path.open("rb")), path.stat().st_size, str(path))


def _classes(paths: Sequence[Path], files: list[dict[str, StoredArray]]) -> tuple[str, ...] | None:
    classes = None
    for path, file in zip(paths, files, strict=True):
        with _reading(path):
            listed = read_classes(file["classes"]) if "classes" in file else None
        if classes and listed and listed != classes:
            raise InputError(f"{path} lists other classes than the files before it. Give them all one list.")
        classes = classes or listed
    return classes


def _check_finite(path: Path, inputs: np.ndarray) -> None:
    step = max(1, BLOCK_BYTES // inputs[0].nbytes)
    for start in range(0, len(inputs), step):
        block = inputs[start : start + step]
        finite = np.isfinite(block).reshape(len(block), -1).all(axis=1)
        if not finite.all():
            raise InputError(f"{path}: example {start + finite.argmin()} holds NaN or infinite values. Remove it.")
