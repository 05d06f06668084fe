"""Named arrays in `.h5`, `.npz` and `.npy` files. One that claims more than its file holds is refused unread."""

import math
import zipfile
from contextlib import ExitStack
from pathlib import Path
from typing import IO, Any, Protocol

import h5py
import numpy as np

from pc_adv.support.errors import InputError

BLOCK_BYTES = 1 << 26


class StoredArray(Protocol):
    """An array that is not yet in memory."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    def copy_into(self, target: np.ndarray) -> None:
        """Fill a contiguous array of this shape, a block at a time."""


def read_whole(stored: StoredArray) -> np.ndarray:
    """A small array, in memory."""
    values = np.empty(stored.shape, stored.dtype)
    stored.copy_into(values)
    return values


def open_arrays(path: Path, wanted: tuple[str, ...], stack: ExitStack) -> tuple[dict[str, StoredArray], list[str]]:
    """Those `wanted` that an `.npz` or HDF5 file has, in any letter case, and the names of all that it has."""
    if path.suffix.lower() == ".npz":
        archive = stack.enter_context(zipfile.ZipFile(path))
        members = {member.filename.removesuffix(".npy"): member for member in archive.infolist()}
        return {
            key: NpyArray(stack.enter_context(archive.open(members[name])), members[name].file_size, f"{path}: {name}")
            for key, name in _matches(path, wanted, list(members)).items()
        }, list(members)
    file = stack.enter_context(h5py.File(path, "r"))
    datasets = [name for name, item in file.items() if isinstance(item, h5py.Dataset) and item.shape is not None]
    found = _matches(path, wanted, datasets)
    return {key: _Hdf5Array(file[name], f"{path}: {name}") for key, name in found.items()}, list(file)


def _matches(path: Path, wanted: tuple[str, ...], names: list[str]) -> dict[str, str]:
    found: dict[str, str] = {}
    for name in names:
        if name.lower() in wanted and found.setdefault(name.lower(), name) != name:
            raise InputError(f"{path} has both {found[name.lower()]} and {name}. Remove or rename one.")
    return found


class NpyArray:
    """NumPy's format, streamed. A mapped file could not be deleted or replaced on Windows."""

    def __init__(self, file: IO[bytes], size: int, name: str) -> None:
        major, _ = np.lib.format.read_magic(file)
        read_header = np.lib.format.read_array_header_1_0 if major == 1 else np.lib.format.read_array_header_2_0
        self.shape, self._is_fortran, self.dtype = read_header(file)
        self._file, self._start = file, file.tell()
        if self.dtype.hasobject:
            raise InputError(f"{name}: Object arrays cannot be loaded, as they can run code. Save numbers or text.")
        if not 0 <= math.prod(self.shape) * max(self.dtype.itemsize, 1) <= size - self._start:
            raise InputError(f"{name} claims the shape {self.shape}, but holds only {size:,} bytes. It is cut off.")

    def copy_into(self, target: np.ndarray) -> None:
        """Fill a contiguous array of this shape, a block at a time."""
        self._file.seek(self._start)
        flat = target.T.flat if self._is_fortran else target.reshape(-1)
        step = max(1, BLOCK_BYTES // self.dtype.itemsize)
        for start in range(0, target.size, step):
            count = min(step, target.size - start)
            flat[start : start + count] = np.frombuffer(self._file.read(count * self.dtype.itemsize), self.dtype, count)


class _Hdf5Array:
    def __init__(self, dataset: Any, name: str) -> None:
        self._dataset, self.shape, self.dtype = dataset, dataset.shape, dataset.dtype
        # HDF5 gives zeros for whatever was declared and never written.
        if dataset.chunks:
            chunks = math.prod(-(-size // step) for size, step in zip(self.shape, dataset.chunks, strict=True))
            is_written = dataset.id.get_num_chunks() >= chunks
        else:
            is_written = dataset.is_virtual or dataset.size == 0 or dataset.id.get_storage_size() > 0
        if not is_written:
            raise InputError(f"{name} claims the shape {self.shape}, but not all of it was written. Write it again.")

    def copy_into(self, target: np.ndarray) -> None:
        if target.ndim == 0 or target.size == 0:
            target[...] = self._dataset[()]
            return
        step = max(1, BLOCK_BYTES // target[:1].nbytes)
        for start in range(0, len(target), step):
            target[start : start + step] = self._dataset[start : start + step]
