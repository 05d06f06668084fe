"""The software and hardware that a result records."""

import platform

import keras
import numpy as np

import pc_adv
from pc_adv.core import backend, processor


def versions() -> dict[str, str]:
    """The versions that a number depends on."""
    own = {"pc-adv": pc_adv.__version__, "python": platform.python_version()}
    return {**own, **backend.versions(), "keras": keras.__version__, "numpy": np.__version__}


def hardware() -> str:
    """The processor, its usable cores and any GPUs."""
    cores = processor.core_count()
    return ", ".join([f"{processor.name()} ({cores} core{'s' * (cores > 1)})", *backend.device_names()])
