"""The software and hardware that a result records."""

import platform
from functools import cache

import keras
import numpy as np

import pc_adv
from pc_adv import backend
from pc_adv.support import processor
from pc_adv.support.terminal import counted, log


def versions() -> dict[str, str]:
    """The versions that a number depends on."""
    own = {"pc-adv": pc_adv.__version__, "python": platform.python_version()}
    return {**own, **backend.versions(), "keras": keras.__version__, "numpy": np.__version__}


def hardware() -> str:
    """The processor, its usable cores and any GPUs."""
    cores = processor.core_count()
    return ", ".join([f"{processor.name()} ({counted(cores, 'core')})", *backend.device_names()])


@cache
def announce_device() -> None:
    """Say once, on standard error, what does the work. Call it when the input has passed its checks."""
    log.info(f"Computing on the {'GPU' if backend.device_names() else 'CPU'}: {hardware()}")
