"""Named training settings for point clouds."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from pc_adv.clouds.data import augmentation
from pc_adv.clouds.data.frames import typical_radius
from pc_adv.clouds.fitting import PAPER_EPSILON, coordinate_ball
from pc_adv.clouds.threats.catalogue import THREATS
from pc_adv.clouds.threats.corruptions import CloudCorruptions
from pc_adv.data.examples import Examples
from pc_adv.support.settings import Amount, Count, Share
from pc_adv.threats.base import Threat
from pc_adv.training.objectives import Certified, WorstFeatures
from pc_adv.training.recipe import Recipe
from pc_adv.training.settings import resolve_recipe


@dataclass(frozen=True, kw_only=True)
class CloudRecipe(Recipe):
    """A recipe with augmentation for clouds.

    Attributes:
        rotate: Turn each training cloud about the vertical (Y) axis.
        jitter: The standard deviation of the noise on each coordinate.
        mirror: Mirror half of the clouds along X.
        stretch: Scale each axis of a cloud by up to this share, up or down.
        corrupted: The share of the clouds that first get one of ModelNet-C's corruptions.
        coarse_points: In the first epochs each step sees this many of a cloud's points, freshly drawn.
        coarse_share: The share of the epochs, rounded down, that does so.
        doubled_share: The share of the epochs that comes next, and sees twice as many.
    """

    domain = "clouds"
    muon_gain = 15.0  # So that one learning rate suits both optimisers.
    named_threats = THREATS
    rotate: bool
    jitter: Amount
    coarse_points: Count
    coarse_share: Share
    doubled_share: Share = 0.0
    mirror: bool = False
    stretch: Share = 0.0
    corrupted: Share = 0.0

    def threat_for(self, shape: tuple[int, ...]) -> Threat:
        return self.threat or coordinate_ball(self.norm, self.epsilon, shape[-1])

    def sized_for(self, clouds: Examples) -> "CloudRecipe":
        """With its radius and jitter, which are meant for the unit ball, scaled to these clouds."""
        size = typical_radius(clouds)
        return replace(self, epsilon=float(f"{self.epsilon * size:.6g}"), jitter=float(f"{self.jitter * size:.6g}"))

    def epoch_shape(self, epoch: int, shape: tuple[int, ...]) -> tuple[int, ...]:
        for factor, share in ((1, self.coarse_share), (2, self.coarse_share + self.doubled_share)):
            if epoch < self.epochs_in(share):
                return min(shape[0], factor * self.coarse_points), *shape[1:]
        return shape

    def augment(self, inputs: np.ndarray, epoch: int, step: int, random: np.random.Generator) -> np.ndarray:
        points = self.epoch_shape(epoch, inputs.shape[1:])[0]
        if points < inputs.shape[1]:
            inputs = augmentation.random_subset(inputs, points, random)
        if count := round(self.corrupted * len(inputs)):
            inputs = np.concatenate([CloudCorruptions().drawn(inputs[:count], random), inputs[count:]])
        moved = augmentation.rotate_about_y(inputs[..., :3], random) if self.rotate else inputs[..., :3]
        moved = (
            augmentation.stretched(moved, self.stretch, self.mirror, random) if self.stretch or self.mirror else moved
        )
        moved = augmentation.jitter(moved, self.jitter, random) if self.jitter else moved
        return np.concatenate([moved, inputs[..., 3:]], axis=-1)


# Section 4.1 and appendix B.1, on PointNet's schedule. Unlike the paper it holds out validation data, for the log only.
_PAPER = CloudRecipe(
    name="paper",
    epochs=250,
    batch_size=32,
    learning_rate=1e-3,
    schedule="staircase",
    weight_decay=0.0,
    epsilon=PAPER_EPSILON,
    norm="inf",
    steps=7,
    step_size=None,
    clean_share=0.0,
    validation_fraction=0.05,
    keep="last",
    seed=0,
    rotate=True,
    jitter=0.01,
    coarse_points=256,
    coarse_share=0.0,
)
_ADAMW = replace(
    _PAPER,
    epochs=20,
    learning_rate=2e-3,
    schedule="cosine",
    weight_decay=0.05,
    steps=3,
    step_size=0.5,
    clean_share=0.05,
    keep="best",
    rotate=False,
    jitter=0.0,
    coarse_share=0.85,
)
_FAST = replace(_ADAMW, name="fast", update="muon", weight_decay=0.75, smooth=True)
_LONG = replace(
    _FAST, name="long", epochs=90, clean_share=0.02, coarse_points=128, coarse_share=0.8, doubled_share=0.19
)
# For a model that `long` has trained, and that has learnt to withstand its three steps far better than a hundred.
_SPRINT = replace(
    _FAST,
    name="sprint",
    epochs=32,
    learning_rate=1e-3,
    weight_decay=0.1,
    sprint=True,
    step_size=1.25,
    clean_share=0.0,
    coarse_share=0.88,
    doubled_share=0.1,
)
_PLAIN = replace(_ADAMW, name="plain", epsilon=0.0, jitter=0.01)
# For PointNet++ and GvG, whose cost grows with the square of the point count.
_GROWING = replace(_PLAIN, name="growing", epochs=28, batch_size=16, coarse_share=0.75, doubled_share=0.22)
# On all points from the start, since someone else's model may depend on their number.
_TUNE = replace(_ADAMW, name="tune", epochs=5, learning_rate=1e-3, clean_share=0.0, coarse_share=0.0)
# For box pooling, whose ranks mean something only at the full number of points.
_CERTIFIED = replace(
    _ADAMW,
    name="certified",
    objective=Certified(),
    epochs=100,
    batch_size=128,
    learning_rate=8e-3,
    weight_decay=0.0,
    keep="last",
    balance=0.5,
    mirror=True,
    stretch=0.05,
    coarse_share=0.0,
)
# For a model that `certified` has trained. It trades a little clean accuracy for the examples that are nearly proven.
_SHARPEN = replace(
    _CERTIFIED,
    name="sharpen",
    objective=Certified(ramp=0.001, clean_weight=0.02, give_up=0.5, sharpness=4.0),
    epochs=25,
    learning_rate=2.5e-3,
    stretch=0.02,
)
# For boxes that are used at each quarter turn, so that what they learn at one heading serves at four.
_ROTATED = replace(
    _CERTIFIED,
    name="rotated",
    objective=WorstFeatures(ramp=0.2, clean_weight=0.45, give_up=0.1),
    epochs=60,
    update="muon",
    learning_rate=0.01,
    weight_decay=0.05,
    rotate=True,
    stretch=0.1,
    coarse_points=512,
    coarse_share=0.8,
)
# For boxes whose ranks are too deep for 20 stray points to fill.
_SENSOR = replace(
    _ROTATED,
    name="sensor",
    objective=WorstFeatures(ramp=0.2, clean_weight=0.35, give_up=0.1),
    epochs=75,
    rotate=False,
    corrupted=0.2,
)
_ALL = (_FAST, _PAPER, _PLAIN, _LONG, _SPRINT, _GROWING, _TUNE, _CERTIFIED, _SHARPEN, _SENSOR, _ROTATED)
RECIPES = {recipe.name: recipe for recipe in _ALL}
# The model that the command gives a recipe, unless it is told another.
ARCHITECTURES: dict[str, dict[str, Any]] = {
    "certified": {"backbone": "boxes", "pooling_options": {"boxes": 2048}},
    "sensor": {
        "backbone": "boxes",
        "pooling_options": {
            "boxes": 1024,
            "ranks": [21, 24, 28],
            "of_points": 1024,
            "symmetry": "mirror",
            "prototypes": 1,
        },
        "head_widths": [384],
    },
    "rotated": {
        "backbone": "boxes",
        "pooling_options": {"boxes": 1024, "symmetry": "turns", "prototypes": 1},
        "head_widths": [384],
    },
}


def get_recipe(source: str | Path = "fast", **changes: Any) -> CloudRecipe:
    """A named recipe, or the one that a run stored, with changes.

    The names are "fast", "long", "sprint", "paper", "plain", "growing", "tune", "certified", "sharpen", "sensor" and
    "rotated". An `objective` is an `Objective` or its name. Changing `steps` alone rescales a fixed `step_size`,
    so that the attack still travels as far.

    >>> get_recipe("paper", steps=20, rotate=False).epochs
    250
    """
    return resolve_recipe(source, RECIPES, changes)
