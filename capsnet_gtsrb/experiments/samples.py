"""The same test images for several models, which may differ in input size and class order."""

from pathlib import Path

from capsnet_gtsrb.data.datasets import load_data
from capsnet_gtsrb.viewing import image_shape
from pc_adv.core.examples import Examples
from pc_adv.core.victims import Victim


def load_for_each(victims: dict[str, Victim], data: str | Path, limit: int | None, seed: int) -> dict[str, Examples]:
    """One seeded sample of the test set, in [0, 1], at each model's size and with its labels."""
    shapes = {name: image_shape(victim) for name, victim in victims.items()}
    samples = {shape: load_data(data, shape=shape).sample(limit, seed) for shape in set(shapes.values())}
    return {name: samples[shapes[name]].relabelled(victim.class_names) for name, victim in victims.items()}
