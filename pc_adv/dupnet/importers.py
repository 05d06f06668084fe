"""Importing PU-Net's weights: the TensorFlow 1 checkpoints of PU-Net and DUP-Net, and IF-Defense's port."""

import zipfile
from collections.abc import Iterator
from pathlib import Path

import keras
import numpy as np

from pc_adv.backend.tf1_checkpoints import Checkpoint, assign_all
from pc_adv.dupnet.generator import LEVEL_WIDTH, PUNet
from pc_adv.support.errors import InputError, first_line, require_count

_CONVERSION = "numpy.savez('punet.npz', **torch.load(FILE, map_location='cpu', weights_only=True))"


def layer_names(model: PUNet) -> Iterator[tuple[keras.layers.Dense, str, str]]:
    """Each layer, its scope under `generator/` in the original, and its key in IF-Defense's port."""
    for depth, level in enumerate(model.levels):
        for number, layer in enumerate(level.mlp.blocks):
            yield layer, f"layer{depth + 1}/conv{number}", f"SA_modules.{depth}.mlps.0.layer{number}"
    for number, layer in enumerate(model.reductions):
        yield layer, f"fa_layer{3 - number}/conv_0", f"FP_Modules.{number}.mlp.layer0"
    for number, branch in enumerate(model.branches):
        yield branch.blocks[0], f"up_layer/fc_layer0_{number}", f"FC_Modules.{number}.layer0"
        yield branch.blocks[1], f"up_layer/conv_{number}", f"FC_Modules.{number}.layer1"
    yield model.hidden_layer, "fc_layer1", "pcd_layer.0.layer0"
    yield model.output_layer, "fc_layer2", "pcd_layer.1.layer0"


def import_punet(path: str | Path, ratio: int = 2) -> PUNet:
    """The PU-Net in a TensorFlow 1 checkpoint, or in IF-Defense's state dictionary saved as `.npz`.

    The published weights have four branches. A lower `ratio` takes the first ones, as DUP-Net does.
    """
    require_count("ratio", ratio)
    model, path = PUNet(ratio), Path(path)
    if path.suffix.lower() in (".pth", ".pt"):
        raise InputError(f"{path} is a pickle, which could run code. Convert it first: {_CONVERSION}")
    if path.suffix.lower() == ".npz":
        _from_port(model, path)
    else:
        checkpoint = Checkpoint(path)
        names = {
            f"generator/{scope}/conv2d/{weight.name}": weight
            for layer, scope, _ in layer_names(model)
            for weight in layer.weights
        }
        assign_all(names, checkpoint.shapes, checkpoint.read, f"{path} is not a PU-Net of ratio {ratio} or more")
    return model


def _from_port(model: PUNet, path: Path) -> None:
    try:
        with path.open("rb") as file, np.load(file, allow_pickle=False) as stored:
            arrays = {name: stored[name] for name in stored.files}
    except (OSError, ValueError, EOFError, TypeError, zipfile.BadZipFile) as error:
        raise InputError(f"Cannot read {path} as an .npz file of arrays: {first_line(error)}.") from error
    arrays = {name: values.T for name, values in arrays.items()}
    names = {
        f"{key}.conv.{part}": weight
        for layer, _, key in layer_names(model)
        for part, weight in (("weight", layer.kernel), ("bias", layer.bias))
    }
    shapes = {name: values.shape for name, values in arrays.items()}
    assign_all(names, shapes, arrays.__getitem__, f"{path} is not IF-Defense's PU-Net of ratio {model.ratio} or more")
    # The port joins the coordinates and the levels in the opposite order.
    blocks = np.split(np.arange(3 + 4 * LEVEL_WIDTH), 3 + LEVEL_WIDTH * np.arange(4))
    for branch in model.branches:
        branch.blocks[0].kernel.assign(branch.blocks[0].kernel.numpy()[np.concatenate(blocks[::-1])])
