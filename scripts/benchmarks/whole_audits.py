"""What a whole audit costs, and what it loses by sparing the examples that are far from falling."""

import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import keras
import numpy as np
from keras import layers

import pc_adv
from benchmarks import peers
from benchmarks.audits import Data, problem
from benchmarks.measuring import timed
from pc_adv.backend import environment
from pc_adv.commands import display

_FOOLBOX_BATCH = 16


def _in_stock_layers(ours: Any) -> keras.Model:
    """A PointNet with MAX pooling as a user would write it, with these weights."""
    steps, sources = [keras.Input((ours.points, 3))], list[Any]()
    for block in (*ours.point_layers, None, *ours.head):
        if block is None:
            steps.append(layers.GlobalMaxPooling1D())
            continue
        dense = layers.Conv1D(block.units, 1) if block in ours.point_layers else layers.Dense(block.units)
        steps += [dense, layers.BatchNormalization(epsilon=block.norm.epsilon), layers.Activation("relu")]
        sources += [*block.dense.weights, *block.norm.weights]
    model = keras.Sequential([*steps, layers.Dense(ours.class_count)])
    pairs = zip([*sources, *ours.output_layer.weights], model.weights, strict=True)
    model.set_weights([np.reshape(source, own.shape) for source, own in pairs])
    return model


def stock_audit(data: Data, model: str = "pointnet-max-at", limit: int = 100) -> None:
    """The `audit` command on a PointNet of stock Keras layers, from a cold start, beside Foolbox's PGD-200 alone."""
    _, ours, examples, threat = problem(model, data, limit)
    victim, rows = pc_adv.Victim(_in_stock_layers(ours.model)), list[Any]()
    with tempfile.TemporaryDirectory() as folder:
        victim.model.save(file := Path(folder, "stock.keras"))
        command = [sys.executable, "-m", "pc_adv", "audit", str(file), "--data", data, "--limit", str(limit)]
        command += ["--epsilon", str(threat.epsilon), "--out", str(out := Path(folder, "audit"))]
        as_installed = os.environ | {"NUMBA_CACHE_DIR": str(Path(folder, "kernels"))}  # None is compiled yet.
        _, seconds = timed(partial(subprocess.run, command, env=as_installed, check=True))
        rows.append(["Our standard audit, with start-up", f"{pc_adv.Audit.load(out).robust_accuracy:.1%}", seconds])

    def with_foolbox() -> np.ndarray:
        attack = partial(peers.foolbox_pgd, victim, epsilon=threat.epsilon, steps=200)
        batches = examples.batches(_FOOLBOX_BATCH)
        found = (attack(examples.inputs(own), examples.labels[own]) for own in batches)
        return np.concatenate(list(map(victim.predictions, found)))

    answers, theirs = timed(with_foolbox)
    holds = (answers == examples.labels) & (victim.predictions(examples.inputs()) == examples.labels)
    rows.append(["Foolbox's PGD-200, without start-up", f"{holds.mean():.1%}", theirs])
    table = [[name, figure, f"{own:.0f}", f"{own / theirs:.2f}"] for name, figure, own in rows]
    display.print_table(["Attack", "Robust accuracy", "Seconds", "Share of Foolbox's time"], table)
    display.print_line(f"{len(examples)} clouds on {environment.hardware()}; {peers.VERSIONS}.")


def triage(models: list[str], data: Data, limit: int = 100) -> None:
    """The standard audit beside the exhaustive one, on the same examples."""
    rows = []
    for model in models:
        package, victim, examples, threat = problem(model, data, limit)
        for name in ("standard", "exhaustive"):
            # A new victim each time, so that both times include compiling.
            audit = partial(package.audit, pc_adv.Victim(victim.model), suite=package.get_suite(name))
            found, seconds = timed(partial(audit, examples, threat))
            others = ", ".join(f"{row['name']} {row['robust_accuracy']:.1%}" for row in found.other_threats)
            rows.append([model, name, f"{found.robust_accuracy:.1%}", others, f"{seconds:.0f}"])
    display.print_table(["Model", "Suite", "Robust accuracy", "Other threats", "Seconds"], rows)
    display.print_line(f"{limit} examples on {environment.hardware()}.")
