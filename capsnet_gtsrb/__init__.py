"""Traffic-sign classifiers and attacks on them, built on `pc_adv.core`.

The names in `__all__` are the public interface. Victims, PGD and `evaluate` are those of `pc_adv`.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from capsnet_gtsrb._api import *  # noqa: F403

__all__ = [  # noqa: F405
    "CapsAttack",
    "CapsuleNet",
    "LeNet",
    "Square",
    "VGGNet",
    "audit",
    "export",
    "get_recipe",
    "import_ameen",
    "load_data",
    "load_model",
    "load_splits",
    "load_victim",
    "read_image",
    "train",
]


def __getattr__(name: str) -> Any:
    # On first use, as in `pc_adv`.
    if name in __all__:
        return getattr(importlib.import_module("capsnet_gtsrb._api"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*globals(), *__all__]
