"""Small loops that Numba compiles for the processor at hand when they are first called, and then keeps on disk."""

import math
import zlib
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np

_Loop = TypeVar("_Loop", bound=Callable[..., Any])
_ALIGNMENT = 64  # TensorFlow copies a result that is not aligned to this, and loads that span two lines are slow.
_ANY_ORDER = {"reassoc", "contract"}


def kernel(function: _Loop) -> _Loop:
    """It rounds exactly as written, assumes that no value is NaN, and lets other threads run."""
    return _stored(function, {"nnan"})


def inlined_kernel(function: _Loop) -> _Loop:
    """A part of a `kernel` that is too small to be worth a call."""
    return cast(_Loop, numba.njit(function, fastmath={"nnan"}, error_model="numpy", forceinline=True, _nrt=False))


def summing_kernel(function: _Loop) -> _Loop:
    """It may add in any order, which lets a sum use vector instructions. It passes NaN on."""
    return _stored(function, _ANY_ORDER)


def summing_part(function: _Loop) -> _Loop:
    """The `inlined_kernel` of a `summing_kernel`."""
    return cast(_Loop, numba.njit(function, fastmath=_ANY_ORDER, error_model="numpy", forceinline=True, _nrt=False))


def _stored(function: _Loop, fastmath: set[str]) -> _Loop:
    function.__qualname__ += f"_{_stamp():x}"  # Numba names its files by this, and watches only the loop's own source.
    options = {"nogil": True, "fastmath": fastmath, "error_model": "numpy"}
    try:
        return cast(_Loop, numba.njit(function, cache=True, **options))
    except RuntimeError:  # Neither the package's folder nor the user's cache can be written.
        return cast(_Loop, numba.njit(function, **options))


@cache
def _stamp() -> int:
    """Of all the code that a loop may have taken in from other files."""
    here = Path(__file__).parent
    return zlib.crc32(b"".join(map(Path.read_bytes, [here / "lanes.py", *sorted(here.parent.glob("*/*kernels.py"))])))


def aligned(*shape: int, dtype: type[np.generic] = np.float32) -> np.ndarray:
    """An array for a kernel to fill."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    raw = np.empty(size + _ALIGNMENT, np.uint8)
    return np.ndarray(shape, dtype, raw.data, -raw.ctypes.data % _ALIGNMENT)


def as_input(array: np.ndarray, multiple: int = 1) -> np.ndarray:
    """Contiguous and read-only, since Numba compiles anew for each kind of array.

    Zeros fill the last axis up to a `multiple`.
    """
    if missing := -array.shape[-1] % multiple:
        padded = np.zeros((*array.shape[:-1], array.shape[-1] + missing), array.dtype)
        padded[..., :-missing], array = array, padded
    (array := np.ascontiguousarray(array).view()).flags.writeable = False
    return array
