"""Small loops that Numba compiles for the processor at hand, the first time that a process calls them."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

_Loop = TypeVar("_Loop", bound=Callable[..., Any])


def kernel(function: _Loop) -> _Loop:
    """It rounds exactly as written, assumes that no value is NaN, and lets other threads run."""
    return cast(_Loop, numba.njit(function, nogil=True, fastmath={"nnan"}, error_model="numpy"))


def summing_kernel(function: _Loop) -> _Loop:
    """It may add in any order, which lets a sum use vector instructions."""
    return cast(_Loop, numba.njit(function, nogil=True, fastmath={"reassoc", "contract"}, error_model="numpy"))
