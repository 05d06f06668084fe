"""Fitting clouds and threats to the input that a model takes."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from keras import ops

from pc_adv.backbones.inputs import PAPER_POINTS, cloud_shape, usual_points
from pc_adv.backend import Tensor
from pc_adv.clouds.data.augmentation import rotate_about_y
from pc_adv.clouds.data.class_folders import split_lists
from pc_adv.clouds.data.datasets import load_data
from pc_adv.clouds.data.frames import Clouds, sample_radii, typical_radius
from pc_adv.clouds.geometry import UP_AXES, turned
from pc_adv.data.arrays import allocate, array_file
from pc_adv.data.examples import Examples
from pc_adv.evaluation.readings import settle, settled_splits
from pc_adv.results.measurements import ROTATED
from pc_adv.support.errors import InputError
from pc_adv.support.terminal import log, quiet
from pc_adv.threats.balls import NormBall, norm_ball
from pc_adv.victims.victim import Victim

PAPER_EPSILON = 0.05  # For clouds in the unit ball.
_USUAL_COLUMNS = (3, 6, 4, 7, 9, 5)
Load = Callable[[str], Sequence[Examples]]  # From a way of thinning the clouds, to one or more splits.


def load_for(
    victim: Victim,
    data: str | Path,
    *,
    points: int | None = None,
    up: str | None = None,
    variant: str | None = None,
    rescale: bool | None = None,
    sampling: str | None = None,
    split: str = "test",
    insist: bool = False,
) -> tuple[Victim, Examples]:
    """The victim with its output chosen, and test data with its point count, columns, frame and labels.

    With `insist` it refuses if no reading is clearly right. The other arguments are those of `load_data`.
    """

    sized = victim.declaring(points=points) if points else victim

    def load(own: str) -> list[Examples]:
        stored = stored_for(sized, data, split=split, points=points, sampling=own, variant=variant)
        return [Clouds.of(stored).framed(up, rescale)]

    views = [view for (own,) in _samplings(victim, load, sampling) for view in Clouds.of(own).views(in_any_units=True)]
    victim, examples = settle(victim, views, insist=insist, is_declared=bool(victim.spec.points))
    return victim, examples.noting(typical_radius=typical_radius(examples))


def splits_for(victim: Victim, load: Load, sampling: str | None) -> tuple[Victim, Examples, Examples]:
    """The training and test examples as a trained model takes them, and the model with that in its spec."""
    splits = ([Clouds.of(own).views() for own in pair] for pair in _samplings(victim, load, sampling))
    training, test = settled_splits(victim, [pair for views in splits for pair in zip(*views, strict=True)])
    return victim.declaring(points=training.shape[0], sampling=training.reading.get("sampling")), training, test


def _samplings(victim: Victim, load: Load, chosen: str | None) -> list[Sequence[Examples]]:
    """The data with its first points, with its farthest ones, or both if it is unknown which is right.

    Someone else's model for few points is often trained on the farthest, and is far less accurate on others.
    """
    found = load((chosen := chosen or victim.spec.sampling) or "first")
    if chosen or victim.abilities.is_ours or found[0].shape[0] >= PAPER_POINTS:
        return [found]
    with quiet():  # What there is to say of the data has been said.
        farthest = load("farthest")
    return [found, farthest] if "sampling" in farthest[0].reading else [found]


def stored_for(
    victim: Victim, data: str | Path, *, points: int | None = None, variant: str | None = None, **more: Any
) -> Examples:
    """Test data with the model's point count and columns, in its usual frame and with its own labels."""
    fixed_points, own_points = cloud_shape(victim)[0], None if array_file(Path(data)) else victim.spec.points
    columns = columns_taken(victim)
    if variant is None and len(victim.spec.class_names or ()) == 10 and "modelnet10" in split_lists(Path(data)):
        variant = "modelnet10"
    stored = load_data(data, points=points or fixed_points or own_points, variant=variant, columns=columns or 3, **more)
    if points and stored.shape[0] < points and more.get("sampling") != "farthest":
        log.warning(f"{data} has only {stored.shape[0]:,} points a cloud, so that many are used.")
    # A function does not say what it takes, so it is given every column that the user stored, if it accepts them.
    takes_all = not victim.spec.shape and (stored.shape[1] == columns or _accepts(victim, stored.shape[1]))
    return stored.cropped(slice(None), slice(None if takes_all else columns))


def columns_taken(victim: Victim) -> int | None:
    """Those that the model declares, or else the fewest that it accepts, if it accepts any."""
    if victim.spec.shape:
        return cloud_shape(victim)[1]
    return next((columns for columns in _USUAL_COLUMNS if _accepts(victim, columns)), None)


def _accepts(victim: Victim, columns: int) -> bool:
    clouds = np.random.default_rng(0).uniform(-0.5, 0.5, (2, usual_points(victim), columns))
    try:
        victim.passes.adapter.scores(clouds.astype(np.float32))
    except Exception:  # Someone else's code, on an input that is only a guess.
        return False
    return True


def bridges(victim: Victim, examples: Examples, surrogate: Victim) -> list[Callable[[Tensor], Tensor]]:
    """A way to the surrogate's points and columns for each vertical axis, and for unit clouds if these are not."""
    (points, columns), count = cloud_shape(surrogate), examples.shape[0]
    rows = np.arange(points or count, dtype=np.int32) % count
    axes = dict.fromkeys([examples.reading.get("up", "y"), *UP_AXES])
    turns = [turned(np.eye(3, dtype=np.float32), axis) for axis in axes]

    def bridge(turn: np.ndarray, rescales: bool, clouds: Tensor) -> Tensor:
        clouds = clouds if len(rows) == count else ops.take(clouds, rows, axis=1)
        xyz = ops.matmul(clouds[..., :3], turn)
        if rescales:
            xyz = xyz - ops.mean(xyz, axis=1, keepdims=True)
            xyz = xyz * ops.rsqrt(ops.max(ops.sum(ops.square(xyz), axis=2), axis=1) + 1e-30)[:, None, None]
        return ops.concatenate([xyz, clouds[..., 3:columns]], axis=-1)

    scales = (False,) if typical_radius(examples) == 1 else (False, True)
    return [partial(bridge, turns[0].T @ turn, rescales) for rescales in scales for turn in turns]


def radius_for(examples: Examples, epsilon: float | None) -> float:
    """`epsilon` in the units that the model sees. By default it is 0.05 of the typical cloud's radius."""
    if epsilon is None:
        return float(f"{PAPER_EPSILON * typical_radius(examples):.6g}")
    if not (isinstance(examples, Clouds) and examples.reading["rescaled"] and examples.has_units_of_its_own):
        return epsilon
    sizes = sample_radii(examples.as_stored())
    if sizes.max() > 1.05 * sizes.min():
        raise InputError(
            f"The model wants {examples.name} rescaled, and its clouds' radii run from {sizes.min():.3g} to "
            f"{sizes.max():.3g}, so `epsilon` {epsilon:g} would mean another move in each. "
            "Pass `rescale=True`, and give `epsilon` as a share of a cloud's radius."
        )
    log.warning(f"`epsilon` {epsilon:g} in the data's units is {epsilon / sizes.min():.4g} on the rescaled clouds.")
    return float(f"{epsilon / sizes.min():.6g}")


def rotated(examples: Examples, seed: int, *, is_y_up: bool = True) -> Examples:
    """Each cloud turned about the vertical by its own random angle. Our own models' vertical is always Y."""
    if examples.shape[1] > 3:
        raise InputError("It is unknown how the columns after the third would turn with a cloud. Leave out `rotate`.")
    clouds, random = allocate((len(examples), *examples.shape)), np.random.default_rng(seed)
    turn = np.eye(3, dtype=np.float32) if is_y_up else Clouds.of(examples).from_upright
    for batch in examples.batches(256):
        clouds[batch] = rotate_about_y(examples.inputs(batch) @ turn.T, random) @ turn
    changed = Examples(clouds, examples.labels, class_names=examples.class_names, name=examples.name + ROTATED)
    return changed.noting(**examples.reading)


def coordinate_ball(norm: str, epsilon: float, columns: int) -> NormBall:
    """The ball that moves points, and leaves further columns such as normals alone."""
    return norm_ball(norm, epsilon, channels=3 if columns > 3 else None)
