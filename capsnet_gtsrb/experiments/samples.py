"""The same test images for several models, which may differ in input size and class order."""

from pathlib import Path
from typing import Any

from capsnet_gtsrb.data.datasets import load_data
from capsnet_gtsrb.viewing import image_shape
from pc_adv.backend import environment
from pc_adv.data.examples import Examples
from pc_adv.results.records import Records
from pc_adv.victims.victim import Victim


def load_for_each(victims: dict[str, Victim], data: str | Path, limit: int | None, seed: int) -> dict[str, Examples]:
    """One seeded sample of the test set, in [0, 1], at each model's size and with its labels."""
    shapes = {name: image_shape(victim) for name, victim in victims.items()}
    samples = {shape: load_data(data, shape=shape).sample(limit, seed) for shape in set(shapes.values())}
    return {name: samples[shapes[name]].relabelled(victim.spec.class_names) for name, victim in victims.items()}


def open_records(
    out: Path, victims: dict[str, Victim], samples: dict[str, Examples], overwrite: bool, **settings: Any
) -> Records:
    """Those of an experiment on these models and images. Its first cell says where it ran."""
    models = {name: {**victim.describe(), "data": samples[name].describe()} for name, victim in victims.items()}
    records = Records(out, settings | {"models": models}, overwrite=overwrite)
    records.cell("environment", lambda: {"versions": environment.versions(), "hardware": environment.hardware()})
    return records
