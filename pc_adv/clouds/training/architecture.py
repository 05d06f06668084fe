"""From the model choices that flags give and runs store, to a classifier."""

from collections.abc import Sequence
from typing import Any

import keras

from pc_adv.backbones.base import CloudClassifier
from pc_adv.backbones.box_net import BoxNet
from pc_adv.backbones.classifier import BACKBONES, PointCloudClassifier
from pc_adv.gvg import GvGPointNet2
from pc_adv.pointnet import PointNet, PointNet2
from pc_adv.pooling.registry import make_pooling
from pc_adv.support.errors import InputError, require_choice

# Published networks, which are built whole and have no choice of pooling.
NETWORKS: dict[str, type[CloudClassifier]] = {own.backbone: own for own in (PointNet, PointNet2, GvGPointNet2)}


def choose_architecture(
    stored: dict[str, Any],
    backbone: str | None,
    pooling: str | None,
    pooling_options: dict[str, Any] | None = None,
    **sizes: Sequence[int],
) -> dict[str, Any]:
    """`stored`, as a classifier's `architecture` gives it, with the user's choices over it.

    `sizes` are `widths` and `head_widths`.
    """
    name = (
        backbone or (BoxNet.backbone if str(pooling).lower() == "box" else stored.get("backbone", "pointnet"))
    ).lower()
    require_choice("backbone", name, [*BACKBONES, BoxNet.backbone, *NETWORKS])
    if name == BoxNet.backbone:
        if (pooling or "box").lower() != "box" or "widths" in sizes:
            raise InputError(
                f"{name} has box pooling, and no point layers. Those choices are for {', '.join(BACKBONES)}."
            )
        own = stored if stored.get("backbone") == name else {}
        options = own.get("pooling_options", {}) | (pooling_options or {})
        return {"backbone": name, "pooling_options": options, "head_widths": own.get("head_widths", [])} | sizes
    if name in NETWORKS:
        if pooling_options or (pooling or "max").lower() != "max":
            raise InputError(f"{name} always pools by the maximum. A pooling is for {', '.join(BACKBONES)}.")
        if sizes:
            raise InputError(f"{name} has its published widths. Other widths are for {', '.join(BACKBONES)}.")
        return {"backbone": name}
    stored = {} if stored.get("backbone") == BoxNet.backbone else stored
    chosen: dict[str, Any] = {"backbone": name, "pooling": "deepsym", "widths": None, "head_widths": None} | stored
    chosen["pooling_options"] = dict(stored.get("pooling_options", {}))
    if pooling is None and ":" in chosen["pooling"]:
        raise InputError(f"A settings file never imports code. For its pooling, add `pooling={chosen['pooling']!r}`.")
    if pooling and pooling.lower() != chosen["pooling"].lower():
        chosen |= {"pooling": pooling, "pooling_options": {}}
    if name != stored.get("backbone", name):  # Those widths were another backbone's.
        chosen |= {"widths": None, "head_widths": None}
    chosen["pooling_options"] |= pooling_options or {}
    return chosen | {"backbone": name} | sizes


def build_classifier(
    architecture: dict[str, Any], classes: int | Sequence[str], points: int, seed: int
) -> CloudClassifier:
    """A new model whose initial weights depend only on the seed."""
    keras.utils.set_random_seed(seed)
    if architecture["backbone"] in NETWORKS:
        return NETWORKS[architecture["backbone"]](classes, points=points)
    if architecture["backbone"] == BoxNet.backbone:
        for option in architecture["pooling_options"]:
            require_choice(
                "an option of box pooling", option, ("boxes", "ranks", "of_points", "symmetry", "prototypes")
            )
        return BoxNet(
            classes, points=points, head_widths=architecture["head_widths"], **architecture["pooling_options"]
        )
    return PointCloudClassifier(
        classes,
        backbone=architecture["backbone"],
        pooling=make_pooling(architecture["pooling"], points, architecture["pooling_options"]),
        points=points,
        widths=architecture["widths"],
        head_widths=architecture["head_widths"],
    )
