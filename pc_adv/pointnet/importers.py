"""Importing the TensorFlow 1 checkpoints of the official PointNet, which DUP-Net and 3d-adv-pc use too."""

from collections.abc import Sequence
from pathlib import Path

import keras

from pc_adv.backend.tf1_checkpoints import Checkpoint, assign_all
from pc_adv.pointnet.pointnet_cls import PointNet
from pc_adv.support.errors import InputError


def variable_names(model: PointNet) -> dict[str, keras.Variable]:
    """Each weight by its name in the original's checkpoints."""
    numbered = {"conv": [*model.early.blocks, *model.late.blocks], "fc": model.head.blocks}
    linear = {"fc3": model.head.output_layer}
    for scope, net, last in (
        ("transform_net1", model.input_transform, "transform_XYZ"),
        ("transform_net2", model.feature_transform, "transform_feat"),
    ):
        numbered |= {f"{scope}/tconv": net.mlp.blocks, f"{scope}/tfc": net.head.blocks}
        linear[f"{scope}/{last}"] = net.head.output_layer

    names: dict[str, keras.Variable] = {}
    for stem, blocks in numbered.items():
        for number, block in enumerate(blocks, 1):
            linear[f"{stem}{number}"], norm = block.dense, f"{stem}{number}/bn"
            names |= {f"{norm}/beta": block.norm.beta, f"{norm}/gamma": block.norm.gamma}
            for moment, weight in (("Squeeze", block.norm.moving_mean), ("Squeeze_1", block.norm.moving_variance)):
                names[f"{norm}/{norm}/moments/{moment}/ExponentialMovingAverage"] = weight
    for scope, layer in linear.items():
        names |= {f"{scope}/weights": layer.kernel, f"{scope}/biases": layer.bias}
    return names


def import_pointnet(path: str | Path, class_names: Sequence[str] | None = None) -> PointNet:
    """The PointNet in a checkpoint, given as its prefix, its `.index` file or its folder. It stores no class names."""
    checkpoint = Checkpoint(path)
    complaint = f"{checkpoint.prefix} is not the official PointNet with T-Nets"
    if "fc3/biases" not in checkpoint.shapes:
        raise InputError(f"{complaint}: it has no fc3/biases.")
    classes = checkpoint.shapes["fc3/biases"][0]
    if class_names and len(class_names) != classes:
        raise InputError(f"{checkpoint.prefix} has {classes} classes, but {len(class_names)} class names were given.")
    model = PointNet(class_names or classes)
    assign_all(variable_names(model), checkpoint.shapes, checkpoint.read, complaint)
    return model
