"""The same test images for several models, which may differ in input size and class order."""

from dataclasses import dataclass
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


@dataclass(frozen=True)
class Trial:
    """The models by name, each one's sample, and the folder in which an experiment keeps what it has finished."""

    victims: dict[str, Victim]
    samples: dict[str, Examples]
    out: Path
    overwrite: bool

    def open_records(self, **settings: Any) -> Records:
        """The first cell says where it ran."""
        models = {name: {**own.describe(), "data": self.samples[name].describe()} for name, own in self.victims.items()}
        records = Records(self.out, settings | {"models": models}, overwrite=self.overwrite)
        records.cell("environment", lambda: {"versions": environment.versions(), "hardware": environment.hardware()})
        return records
