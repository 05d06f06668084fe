"""Inputs and labels from `.h5` and `.npz` files of any size, read without running any code."""

import math
import tempfile
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from pc_adv.core.downloads import cache_folder
from pc_adv.core.errors import InputError, first_line

ARRAY_SUFFIXES = (".h5", ".hdf5", ".npz")
MEMORY_BYTES = 1 << 30  # Larger arrays live in a temporary file.
_BLOCK_BYTES = 1 << 26


def allocate(shape: tuple[int, ...]) -> np.ndarray:
    """An empty float32 array, on disk if it is large."""
    if 4 * math.prod(shape) <= MEMORY_BYTES:
        return np.empty(shape, np.float32)
    with tempfile.TemporaryFile(dir=cache_folder()) as file:
        return np.memmap(file, np.float32, "w+", shape=shape)


def read_arrays(paths: Sequence[Path]) -> tuple[np.ndarray, np.ndarray, tuple[str, ...] | None]:
    """The `data` and `label` arrays of these files, joined, and the class names.

    Names come from a `classes` array, or from labels that are text. Otherwise there are none.
    """
    with ExitStack() as stack:
        files = [stack.enter_context(_opened(path)) for path in paths]
        shape = files[0]["data"].shape[1:]
        inputs = allocate((sum(len(file["data"]) for file in files), *shape))
        labels, start = [], 0
        for path, file in zip(paths, files, strict=True):
            if file["data"].shape[1:] != shape:
                raise InputError(f"{path} holds examples of shape {file['data'].shape[1:]}, but {paths[0]} {shape}.")
            with _reading(path):
                _copy_finite(path, file["data"], inputs[start : start + len(file["data"])])
                labels.append(_labels(path, file["label"][()], len(file["data"])))
            start += len(file["data"])
        joined = np.concatenate(labels)
        with _reading(paths[0]):
            listed = _as_text(files[0]["classes"][()]).ravel().tolist() if "classes" in files[0] else None
    if joined.dtype.kind == "U":
        names, joined = np.unique(joined, return_inverse=True)
        listed = names.tolist()
    return inputs, joined, tuple(listed) if listed else None


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (OSError, ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"Cannot read {path}: {first_line(error)}. It may be damaged or cut off.") from error


@contextmanager
def _opened(path: Path) -> Iterator[dict[str, Any]]:
    """The file's arrays by lower-case name, not yet read into memory."""
    with ExitStack() as stack:
        with _reading(path):
            if path.suffix.lower() == ".npz":
                stored = _npz_members(path, stack)
            else:
                stored = dict(stack.enter_context(h5py.File(path, "r")).items())
        arrays = {name.lower(): array for name, array in stored.items() if hasattr(array, "shape")}
        if "data" not in arrays or "label" not in arrays:
            raise InputError(f"{path} needs arrays called data and label, but has: {', '.join(stored) or 'none'}.")
        data = arrays["data"]
        if data.dtype.kind not in "fiu" or len(data.shape) < 2 or 0 in data.shape:
            raise InputError(f"{path}: data must be numbers, [examples, ...], not {data.dtype} of shape {data.shape}.")
        yield arrays


def _npz_members(path: Path, stack: ExitStack) -> dict[str, Any]:
    archive = stack.enter_context(zipfile.ZipFile(path))
    members: dict[str, Any] = {}
    for member in archive.infolist():
        name = member.filename.removesuffix(".npy")
        if name.lower() not in ("data", "label", "classes"):
            members[name] = None
        elif member.file_size > MEMORY_BYTES:
            scratch = stack.enter_context(tempfile.TemporaryDirectory(dir=cache_folder()))
            members[name] = np.load(archive.extract(member, scratch), mmap_mode="r", allow_pickle=False)
        else:
            with archive.open(member) as file:
                members[name] = np.lib.format.read_array(file, allow_pickle=False)
    return members


def _copy_finite(path: Path, source: Any, target: np.ndarray) -> None:
    step = max(1, _BLOCK_BYTES // target[0].nbytes)
    for start in range(0, len(target), step):
        block = target[start : start + step]
        block[:] = source[start : start + step]
        finite = np.isfinite(block).reshape(len(block), -1).all(axis=1)
        if not finite.all():
            raise InputError(f"{path}: example {start + finite.argmin()} holds NaN or infinite values. Remove it.")


def _labels(path: Path, stored: np.ndarray, count: int) -> np.ndarray:
    if stored.shape not in ((count,), (count, 1), (1, count)):
        raise InputError(
            f"{path}: label must hold one class for each of {count} examples, but has shape {stored.shape}."
        )
    labels = stored.reshape(-1)
    if labels.dtype.kind in "OSU":
        return _as_text(labels)
    if not np.all(np.isfinite(labels) & (labels == np.floor(labels))):
        raise InputError(f"{path}: labels must be whole numbers or class names.")
    return labels.astype(np.int64)


def _as_text(names: np.ndarray) -> np.ndarray:
    return np.char.decode(names.astype("S"), "utf-8") if names.dtype.kind in "OS" else names.astype(str)
