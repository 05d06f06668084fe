"""Training PU-Net on patches of whole clouds."""

import math
import time
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import keras
import numpy as np
from keras import ops

from pc_adv.core import backend, environment
from pc_adv.core.backend import Tensor, Tensors
from pc_adv.core.cards import identity
from pc_adv.core.errors import InputError, require_count, require_number
from pc_adv.core.examples import Examples
from pc_adv.core.files import write_json
from pc_adv.core.keras_files import save_compact
from pc_adv.core.terminal import progress_bar, tell
from pc_adv.core.training.folder import RunFolder
from pc_adv.core.training.optimizers import FusedAdam, warmed_cosine
from pc_adv.core.training.state import TrainingState
from pc_adv.core.victims import Victim
from pc_adv.data.augmentation import random_subset
from pc_adv.dupnet.generator import PUNet
from pc_adv.dupnet.losses import chamfer_distance, repulsion
from pc_adv.dupnet.patches import training_pairs

_DISTANCE_WEIGHT = 100 / 3  # The original's 100 is on the mean over three coordinates, not their sum.
_VALIDATION_CLOUDS = 32


@dataclass(frozen=True, kw_only=True)
class UpsamplerRecipe:
    """The original trains for 120 epochs on its own patches, with the earth mover's distance in place of Chamfer's.

    It also penalises the weights, which in a short run switches most of the levels off.

    Attributes:
        epochs: Each takes one new patch from each cloud.
        patch_points: The size of a patch. The input is 1 / ratio of it.
    """

    ratio: int = 2
    epochs: int = 10
    batch_size: int = 8
    learning_rate: float = 1e-3
    patch_points: int = 256
    seed: int = 0

    def __post_init__(self) -> None:
        for name in ("ratio", "epochs", "batch_size"):
            require_count(name, getattr(self, name))
        require_count("patch_points", self.patch_points, minimum=8 * self.ratio)
        require_count("seed", self.seed, minimum=0)
        require_number("learning_rate", self.learning_rate, positive=True)


def train_upsampler(
    training: Examples, test: Examples, recipe: UpsamplerRecipe, out: Path | None, overwrite: bool = False
) -> tuple[Path, dict[str, Any]]:
    """Train a new PU-Net, and return its run's folder and card. The last epoch is kept, and a killed run resumes."""
    if training.shape[0] < recipe.patch_points:
        raise InputError(f"{training.name} has only {training.shape[0]} points a cloud. Lower --patch-points.")
    reach = float(np.median(np.linalg.norm(training.sample(64).inputs(), axis=-1).max(axis=1)))
    if not 0.1 < reach < 3:
        raise InputError(
            f"The clouds of {training.name} reach {reach:.3g} from the origin, but PU-Net's neighbourhoods are sized "
            "for the unit sphere. Centre each cloud and scale it to a radius of 1."
        )
    settings = {"recipe": asdict(recipe), "model": {"backbone": "punet"}, "data": training.describe()}
    folder = RunFolder(out) if out else RunFolder.first_usable(Path("runs", "punet"), settings)
    with folder.open(settings, overwrite=overwrite).writing():
        return folder.path, _train_into(folder, training, test, recipe, settings)


def _train_into(
    folder: RunFolder, training: Examples, test: Examples, recipe: UpsamplerRecipe, settings: dict[str, Any]
) -> dict[str, Any]:
    fitted, validation = training.split(min(0.05, _VALIDATION_CLOUDS / len(training)), recipe.seed)
    environment.announce_device()
    tell(f"Training on patches of {len(fitted):,} clouds of {training.name}: {folder.path}")

    keras.utils.set_random_seed(recipe.seed)
    model = PUNet(recipe.ratio)
    start_as_identity(model)
    history = _fit(model, fitted, validation, recipe, folder)
    write_json(folder.history, {"epochs": history})
    save_compact(model, folder.model)
    model.load_weights(folder.model)
    card = {
        "domain": "clouds",
        "model": {**settings["model"], **identity(Victim(model))},
        **_Measure(model)(test),
        "chamfer_examples": len(test),
        "recipe": settings["recipe"],
        "data": {**settings["data"], "validation_examples": len(validation), "test": test.describe()},
        "note": f"The upsampler was trained on patches of {training.name} clouds, not on PU-Net's own training set.",
        "hardware": environment.hardware(),
        "training_seconds": round(sum(row["seconds"] for row in history)),
        "versions": environment.versions(),
        "terms": training.terms or "Those of the data that it was trained on.",
    }
    write_json(folder.card, card)
    return card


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


class _Trainer(keras.Model):
    def __init__(self, model: PUNet) -> None:
        super().__init__(name="trainer")
        self.model, self.built = model, True

    def call(self, pairs: Tensors) -> Tensor:
        inputs, targets = pairs
        outputs = self.model.quick_pass()(inputs)
        losses = _DISTANCE_WEIGHT * chamfer_distance(outputs, targets, fast=True) + repulsion(outputs, fast=True)
        self.add_loss(ops.mean(losses))
        return outputs


def _fit(
    model: PUNet, fitted: Examples, validation: Examples, recipe: UpsamplerRecipe, folder: RunFolder
) -> list[dict[str, float]]:
    steps, trainer, measure = math.ceil(len(fitted) / recipe.batch_size), _Trainer(model), _Measure(model)
    optimizer = FusedAdam(warmed_cosine(recipe.learning_rate, recipe.epochs * steps), 0.0)
    trainer.compile(optimizer=optimizer, jit_compile=backend.uses_xla())
    optimizer.build(model.trainable_variables)
    variables = [*model.variables, *optimizer.variables]
    state = TrainingState.restore(folder.state, variables) if folder.state.exists() else TrainingState()
    if state.history:
        tell(f"Resuming {folder.path} after epoch {len(state.history)} of {recipe.epochs}.")

    for epoch in range(len(state.history), recipe.epochs):
        started, loss = time.perf_counter(), 0.0
        with progress_bar(f"Epoch {epoch + 1}/{recipe.epochs}", steps) as update:
            for pairs in _batches(fitted, recipe, steps, epoch):
                loss += float(trainer.train_on_batch(pairs)) / steps
                update(advance=1)
        if not math.isfinite(loss):
            raise InputError(f"Training diverged in epoch {epoch + 1}. Lower --learning-rate, or rescale the data.")
        distance, seconds = measure(validation)["chamfer_distance"], time.perf_counter() - started
        state.history.append({"epoch": epoch + 1, "loss": loss, "val_chamfer_distance": distance, "seconds": seconds})
        state.save(folder.state, variables)
        tell(f"Epoch {epoch + 1}/{recipe.epochs}: loss {loss:.4f}; validation Chamfer {distance:.2e} ({seconds:.0f} s)")
    return state.history


def _batches(clouds: Examples, recipe: UpsamplerRecipe, steps: int, epoch: int) -> Iterator[tuple[np.ndarray, ...]]:
    random = np.random.default_rng([recipe.seed, epoch])
    # The last batch is filled up, so that every step has one shape.
    for positions in np.resize(random.permutation(len(clouds)), (steps, recipe.batch_size)):
        yield training_pairs(clouds.inputs(positions), recipe.patch_points, recipe.ratio, random)


class _Measure:
    """Chamfer distances to whole clouds: of a random share of their points once upsampled, and of that share itself."""

    def __init__(self, model: PUNet) -> None:
        self.model, self.compiled = model, Victim(model).run_compiled

    def __call__(self, clouds: Examples) -> dict[str, float]:
        random, size = np.random.default_rng(0), clouds.shape[0] // self.model.ratio
        batches = (clouds.inputs(batch) for batch in clouds.batches(8))
        pairs = [
            self.compiled("chamfer", self._distances, random_subset(whole, size, random), whole) for whole in batches
        ]
        after, before = np.concatenate(pairs, axis=1).mean(axis=1, dtype=float)
        return {"chamfer_distance": after, "chamfer_distance_of_input": before}

    def _distances(self, inputs: Tensor, whole: Tensor) -> Tensors:
        return tuple(chamfer_distance(cloud, whole, fast=True) for cloud in (self.model.quick_pass()(inputs), inputs))
