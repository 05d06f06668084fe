"""The software and hardware that a result records."""

import platform
import re
from pathlib import Path

import keras
import numpy as np

import pc_adv
from pc_adv.core import backend


def versions() -> dict[str, str]:
    """The versions that a number depends on."""
    own = {"pc-adv": pc_adv.__version__, "python": platform.python_version()}
    return {**own, **backend.versions(), "keras": keras.__version__, "numpy": np.__version__}


def hardware() -> str:
    """The processor, its usable cores and any GPUs."""
    cpuinfo = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.*)", cpuinfo.read_text()) if cpuinfo.exists() else None
    processor = named[1] if named else platform.processor() or platform.machine()
    return ", ".join([f"{processor} ({backend.core_count()} cores)", *backend.device_names()])
