"""Training PU-Net on patches of whole clouds."""

import math
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import keras
import numpy as np
from keras import ops

from pc_adv import backend
from pc_adv.backend import Tensor, Tensors, environment
from pc_adv.clouds.data.augmentation import random_subset
from pc_adv.clouds.training.patches import training_pairs
from pc_adv.data.examples import Examples
from pc_adv.dupnet.generator import PUNet
from pc_adv.dupnet.losses import chamfer_distance, repulsion
from pc_adv.support.errors import InputError, require_count
from pc_adv.support.settings import Count, CountOrZero, Positive, Settings
from pc_adv.support.terminal import log
from pc_adv.training.cards import write_card
from pc_adv.training.folder import RunFolder
from pc_adv.training.loop import Trainer, fit
from pc_adv.training.optimizers import FusedAdam, warmed_cosine
from pc_adv.victims.victim import Victim

_DISTANCE_WEIGHT = 100 / 3  # The original's 100 is on the mean over three coordinates, not their sum.
_VALIDATION_CLOUDS = 32


@dataclass(frozen=True, kw_only=True)
class UpsamplerRecipe(Settings):
    """The original trains for 120 epochs on its own patches, with the earth mover's distance in place of Chamfer's.

    It also penalises the weights, which in a short run switches most of the levels off.

    Attributes:
        epochs: Each takes one new patch from each cloud.
        patch_points: The size of a patch. The input is 1 / ratio of it.
    """

    ratio: Count = 2
    epochs: Count = 10
    batch_size: Count = 8
    learning_rate: Positive = 1e-3
    patch_points: Count = 256
    seed: CountOrZero = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        require_count("`patch_points`", self.patch_points, minimum=8 * self.ratio)


def train_upsampler(
    training: Examples, test: Examples, recipe: UpsamplerRecipe, out: Path | None, overwrite: bool = False
) -> tuple[Path, dict[str, Any]]:
    """Train a new PU-Net, and return its run's folder and card. The last epoch is kept, and a killed run resumes."""
    if training.shape[0] < recipe.patch_points:
        raise InputError(f"{training.name} has only {training.shape[0]} points a cloud. Lower `patch_points`.")
    reach = float(np.median(np.linalg.norm(training.sample(64).inputs(), axis=-1).max(axis=1)))
    if not 0.1 < reach < 3:
        raise InputError(
            f"The clouds of {training.name} reach {reach:.3g} from the origin, but PU-Net's neighbourhoods are sized "
            "for the unit sphere. Centre each cloud and scale it to a radius of 1."
        )
    settings: dict[str, Any] = {"recipe": asdict(recipe), "model": {"backbone": "punet"}, "data": training.describe()}
    folder = RunFolder(out) if out else RunFolder.first_usable(Path("runs", "punet"), settings)
    fitted, validation = training.split(min(0.05, _VALIDATION_CLOUDS / len(training)), recipe.seed)
    with folder.open(settings, overwrite=overwrite).writing():
        environment.announce_device()
        log.info(f"Training on patches of {len(fitted):,} clouds of {training.name}: {folder.path}")
        keras.utils.set_random_seed(recipe.seed)
        start_as_identity(model := PUNet(recipe.ratio))
        trainer = _PatchTrainer(model, recipe, fitted, validation)
        facts: dict[str, Any] = settings | {"training_seconds": fit(trainer, folder).seconds, "terms": training.terms}
        facts |= trainer.distances(test) | {"chamfer_examples": len(test)}
        facts["data"] = facts["data"] | {"validation_examples": len(validation), "test": test.describe()}
        facts["note"] = f"The upsampler was trained on patches of {training.name} clouds, not on PU-Net's own data."
        return folder.path, write_card(folder.path, "clouds", model, [], **facts)


def start_as_identity(model: PUNet) -> None:
    """Let six units of each last layer carry the coordinates, so that training starts near copies of the input.

    From random weights alone, a short run spends most of its steps on learning to pass the coordinates on. Each
    level's first layer also starts with offsets in units of its radius, or its features would be too faint to use.
    """
    for level in model.levels:
        kernel = level.mlp.blocks[0].kernel
        kernel.assign(np.concatenate([kernel.numpy()[:3] / level.radius, kernel.numpy()[3:]]))
    signs = np.concatenate([np.eye(3), -np.eye(3)], axis=1)
    for branch in model.branches:
        _set_columns(branch.blocks[0], slice(-3, None), signs)
        _set_columns(branch.blocks[1], slice(6), np.eye(6))
    _set_columns(model.hidden_layer, slice(6), np.eye(6))
    model.output_layer.kernel.assign(np.concatenate([signs.T, 0.03 * model.output_layer.kernel.numpy()[6:]]))


def _set_columns(layer: keras.layers.Dense, rows: slice, values: np.ndarray) -> None:
    kernel = layer.kernel.numpy()
    kernel[:, :6] = 0
    kernel[rows, :6] = values
    layer.kernel.assign(kernel)


class _PatchTrainer(Trainer):
    def __init__(self, model: PUNet, recipe: UpsamplerRecipe, training: Examples, validation: Examples) -> None:
        super().__init__(model, recipe.epochs, math.ceil(len(training) / recipe.batch_size), recipe.seed)
        self.recipe, self.training_data, self.validation_data = recipe, training, validation
        self.passes = Victim(model).passes
        rate = warmed_cosine(recipe.learning_rate, recipe.epochs * self.steps_per_epoch)
        self.learn_with(FusedAdam(rate, 0.0), backend.uses_xla())

    def batches(self, epoch: int, random: np.random.Generator) -> Iterator[tuple[np.ndarray, ...]]:
        clouds, recipe = self.training_data, self.recipe
        # The last batch is filled up, so that every step has one shape.
        for positions in np.resize(random.permutation(len(clouds)), (self.steps_per_epoch, recipe.batch_size)):
            yield training_pairs(clouds.inputs(positions), recipe.patch_points, recipe.ratio, random)

    def prepare(self, data: Tensors) -> tuple[Any, AbstractContextManager[Any]]:
        sizes = self.recipe.patch_points // self.recipe.ratio, self.recipe.patch_points
        shapes = ((self.recipe.batch_size, size, 3) for size in sizes)
        return (tuple(map(backend.with_shape, data, shapes)),), nullcontext()

    def call(self, pairs: Tensors) -> Tensor:
        outputs = self.network.quick_pass(training=True)(pairs[0])
        losses = _DISTANCE_WEIGHT * chamfer_distance(outputs, pairs[1], fast=True) + repulsion(outputs, fast=True)
        self.add_loss(ops.mean(losses))
        return outputs

    def validate(self) -> tuple[dict[str, float], str]:
        distance = self.distances(self.validation_data)["chamfer_distance"]
        return {"val_chamfer_distance": distance}, f"Chamfer distance {distance:.2e}"

    def distances(self, clouds: Examples) -> dict[str, float]:
        """Chamfer distances to whole clouds: of a random share of their points once upsampled, and of that share."""

        def both(share: Tensor, whole: Tensor) -> Tensors:
            return tuple(
                chamfer_distance(own, whole, fast=True)
                for own in (self.network.quick_pass(training=False)(share), share)
            )

        random, size = np.random.default_rng(0), clouds.shape[0] // self.recipe.ratio
        batches = map(clouds.inputs, clouds.batches(8))
        pairs = [self.passes.run_compiled("chamfer", both, random_subset(own, size, random), own) for own in batches]
        after, before = np.concatenate(pairs, axis=1).mean(axis=1, dtype=float)
        return {"chamfer_distance": after, "chamfer_distance_of_input": before}
