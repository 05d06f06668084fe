"""The processor that this runs on, and its memory allocator."""

import ctypes
import os
import platform
import re
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path


def core_count() -> int:
    """The number of cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def in_threads(function: Callable[[slice], None], count: int, step: int, *, alone: int = 1) -> None:
    """Run `function` on each `step` of `count` rows. Up to `alone` such blocks stay in the caller's thread."""
    blocks = [slice(start, start + step) for start in range(0, count, step)]
    list((map if len(blocks) <= alone or core_count() == 1 else _threads().map)(function, blocks))


@cache
def _threads() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(core_count())


def memory_bytes() -> int:
    """The machine's physical memory."""
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") if hasattr(os, "sysconf") else sys.maxsize


def _cpuinfo() -> str:
    path = Path("/proc/cpuinfo")
    return path.read_text() if path.exists() else ""


def name() -> str:
    """The processor's model."""
    named = re.search(r"model name\s*: (.*)", _cpuinfo())
    return named[1] if named else platform.processor() or platform.machine()


def has_bfloat16() -> bool:
    """Whether it multiplies bfloat16 itself. Emulation is slower than float32."""
    return bool(re.search(r"\b(avx512_|amx_)?bf16\b", _cpuinfo()))


def has_nvidia_gpu(devices: Path = Path("/dev")) -> bool:
    """Whether Linux's driver offers one that the user has not hidden. No CUDA library is needed to see that."""
    return os.environ.get("CUDA_VISIBLE_DEVICES") not in ("", "-1") and any(devices.glob("nvidia[0-9]*"))


def keep_freed_memory() -> None:
    """Ask glibc to reuse freed blocks, for the rest of the process.

    By default it hands each feature map back to the kernel and faults it in again, which costs a third of a step.
    """
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, top_pad, mmap_threshold = -1, -2, -3  # From malloc.h.
        for option, megabytes in ((trim_threshold, 512), (top_pad, 64), (mmap_threshold, 32)):
            ctypes.CDLL(None).mallopt(option, megabytes << 20)
