"""Attack, harden and serve classifiers of 3D point clouds.

The public interface is the names in `__all__`, here and in `pooling`, `attacks`, `pointnet`, `dupnet` and `gvg`.
"""

import importlib
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

if TYPE_CHECKING:
    from pc_adv._api import *  # noqa: F403

__all__ = [  # noqa: F405
    "PGD",
    "Audit",
    "Examples",
    "InputError",
    "L2Ball",
    "LinfBall",
    "PointCloudClassifier",
    "Result",
    "Victim",
    "audit",
    "evaluate",
    "export",
    "get_recipe",
    "load_data",
    "load_model",
    "load_splits",
    "load_victim",
    "read_cloud",
    "run_attack",
    "train",
]


def __getattr__(name: str) -> Any:
    # On first use, because TensorFlow takes seconds to import and `--help` needs none of it.
    if name in __all__:
        return getattr(importlib.import_module("pc_adv._api"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*globals(), *__all__]
