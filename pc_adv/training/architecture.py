"""From the model choices that flags give and runs store, to a classifier."""

from collections.abc import Sequence
from typing import Any

import keras

from pc_adv.backbones.classifier import PointCloudClassifier
from pc_adv.core.errors import InputError
from pc_adv.pooling.registry import make_pooling


def choose_architecture(stored: dict[str, Any], backbone: str | None, pooling: str | None) -> dict[str, Any]:
    """`stored`, as `PointCloudClassifier.architecture` gives it, with the user's choices over it."""
    chosen: dict[str, Any] = {
        "backbone": "pointnet",
        "pooling": "deepsym",
        "widths": None,
        "head_widths": None,
        **stored,
    }
    chosen["pooling_options"] = dict(stored.get("pooling_options", {}))
    if pooling is None and ":" in chosen["pooling"]:
        raise InputError(f"A settings file never imports code. To use its pooling, add --pooling {chosen['pooling']}.")
    if pooling and pooling.lower() != chosen["pooling"].lower():
        chosen |= {"pooling": pooling, "pooling_options": {}}
    if backbone:
        if backbone.lower() != stored.get("backbone", backbone.lower()):  # Those widths were another backbone's.
            chosen |= {"widths": None, "head_widths": None}
        chosen["backbone"] = backbone.lower()
    return chosen


def build_classifier(
    architecture: dict[str, Any], classes: int | Sequence[str], points: int, seed: int
) -> PointCloudClassifier:
    """A new model whose initial weights depend only on the seed."""
    keras.utils.set_random_seed(seed)
    return PointCloudClassifier(
        classes,
        backbone=architecture["backbone"],
        pooling=make_pooling(architecture["pooling"], points, architecture["pooling_options"]),
        points=points,
        widths=architecture["widths"],
        head_widths=architecture["head_widths"],
    )
