"""Table 5: what each pooling adds to PointNet's inference time, parameters and memory."""

from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import keras
import numpy as np

from pc_adv.backbones.classifier import PointCloudClassifier
from pc_adv.backbones.inputs import PAPER_POINTS, synthetic_clouds, usual_points
from pc_adv.backend.profiling import profile
from pc_adv.pooling.registry import describe_pooling
from pc_adv.support.errors import InputError
from pc_adv.support.terminal import progress_bar
from pc_adv.training.cards import trainable_parameters
from pc_adv.victims.victim import Victim

_MODELNET40_CLASSES = 40
# Milliseconds an object, trainable parameters, and GPU memory in MB at batch 8, on an RTX 2080.
PAPER = {
    "max": (2.21, 815_336, 989),
    "median": (2.44, 815_336, 989),
    "sum": (2.23, 815_336, 989),
    "att": (2.71, 1_340_649, 1980),
    "att-gate": (3.07, 1_865_962, 2013),
    "pma": (2.10, 652_136, 981),
    "fspool": (2.89, 1_863_912, 1005),
    "softpool": (2.85, 355_328, 725),
    "deepsym": (3.10, 1_411_563, 2013),
}


def table_rows(batch_size: int, points: int | None, steps: int, out: Path) -> list[dict[str, Any]]:
    """A row for each pooling, with the paper's figures under "paper". The weights are untrained."""
    rows = []
    with progress_bar("Profiling", len(PAPER)) as update:
        for pooling, published in PAPER.items():
            keras.utils.set_random_seed(0)
            model = PointCloudClassifier(_MODELNET40_CLASSES, pooling=pooling, points=points or PAPER_POINTS)
            paper = dict(zip(("inference_ms", "parameters", "memory_mb"), published, strict=True))
            rows.append(model_row(Victim(model), batch_size, points, steps, out / pooling) | {"paper": paper})
            update(advance=1)
    return rows


def model_row(victim: Victim, batch_size: int, points: int | None, steps: int, out: Path) -> dict[str, Any]:
    """One model's figures. Its time is for one cloud of the batch, as the paper's is."""
    model: Any = victim.model
    if not hasattr(model, "weights"):
        raise InputError("The profiler sees only into a Keras model or a SavedModel, not a function or a server.")
    whole_batch, clouds = as_served(victim, batch_size, points)
    measured = profile(partial(whole_batch.scores, clouds), model.weights, steps, out)
    return {
        "pooling": describe_pooling(model.pooling)[0] if isinstance(model, PointCloudClassifier) else None,
        "parameters": trainable_parameters(model),
        **asdict(measured),
        "inference_ms": measured.inference_ms / batch_size,
        "batch_ms": measured.inference_ms,
        "points": clouds.shape[1],
    }


def as_served(victim: Victim, batch_size: int, points: int | None) -> tuple[Victim, np.ndarray]:
    """The plain forward pass on the whole batch, which is what an export runs, and a batch for it."""
    plain = Victim(victim.passes.adapter, outputs=victim.spec.outputs, bounds=victim.spec.bounds, fast=False)
    return plain, synthetic_clouds(victim, batch_size, points or usual_points(victim))
