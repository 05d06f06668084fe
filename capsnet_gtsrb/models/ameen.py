"""Importing the TensorFlow 1 checkpoints of Ameen's LeNet and VGGNet."""

from pathlib import Path

from capsnet_gtsrb.models.convnets import EqualisedNet, LeNet, VGGNet
from pc_adv.backend.tf1_checkpoints import Checkpoint
from pc_adv.support.errors import InputError

# His variables are unnamed and numbered in order. A VGGNet's come after the ten of the LeNet in the same graph.
_FIRST_VARIABLES = ((VGGNet, 10), (VGGNet, 0), (LeNet, 0))


def match_variables(checkpoint: Checkpoint) -> tuple[EqualisedNet, list[str]]:
    """A new model of the checkpoint's kind, and the variable's name for each of its weights."""
    for kind, first in _FIRST_VARIABLES:
        model = kind(initialisation="original")
        names = [f"Variable_{number}" if number else "Variable" for number in range(first, first + len(model.weights))]
        if [checkpoint.shapes.get(name) for name in names] == [tuple(weight.shape) for weight in model.weights]:
            return model, names
    raise InputError(f"{checkpoint.prefix} does not have the variables of Ameen's LeNet or VGGNet with 43 classes.")


def import_ameen(path: str | Path) -> EqualisedNet:
    """The LeNet or VGGNet in a checkpoint, given as its prefix, its `.index` file or its folder."""
    checkpoint = Checkpoint(path)
    model, names = match_variables(checkpoint)
    model.set_weights([checkpoint.read(name) for name in names])
    return model
