"""Small loops that Numba compiles for the processor at hand, the first time that a process calls them."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

_Loop = TypeVar("_Loop", bound=Callable[..., Any])


def kernel(function: _Loop) -> _Loop:
    """It rounds exactly as written, assumes that no value is NaN, and lets other threads run."""
    return cast(_Loop, numba.njit(function, nogil=True, fastmath={"nnan"}, error_model="numpy"))


def inlined_kernel(function: _Loop) -> _Loop:
    """A part of a `kernel` that is too small to be worth a call."""
    return cast(_Loop, numba.njit(function, fastmath={"nnan"}, error_model="numpy", forceinline=True, _nrt=False))


def summing_kernel(function: _Loop) -> _Loop:
    """It may add in any order, which lets a sum use vector instructions."""
    return cast(_Loop, numba.njit(function, nogil=True, fastmath={"reassoc", "contract"}, error_model="numpy"))
