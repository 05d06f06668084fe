"""Fitting images and radii to the input that a model takes: its range of values, and its order of colours."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from keras import ops

from capsnet_gtsrb.data.datasets import load_data
from capsnet_gtsrb.viewing import image_shape
from pc_adv.backend import Tensor
from pc_adv.data.arrays import array_file
from pc_adv.data.examples import Examples
from pc_adv.evaluation.readings import settle
from pc_adv.support.errors import InputError
from pc_adv.victims.victim import Victim

Range = tuple[float, float]
_USUAL_RANGES: tuple[Range, ...] = ((0.0, 1.0), (0.0, 255.0), (-1.0, 1.0), (-0.5, 0.5))


def load_for(
    victim: Victim,
    data: str | Path,
    *,
    data_range: Range | None = None,
    bgr: bool | None = None,
    split: str = "test",
    insist: bool = False,
) -> tuple[Victim, Examples]:
    """The victim with its bounds, and test data with its image size, range, colours and labels.

    Args:
        data_range: The values of black and white in an array file.
        bgr: Whether the model wants the colours in the reverse order.
        insist: Refuse if no reading is clearly right.
    """
    examples = load_data(data, split, shape=image_shape(victim), bounds=victim.spec.bounds)
    if not array_file(Path(data)):
        if data_range:
            raise InputError("`data_range` is for .npz and .h5 files. For the model's range, give `bounds`.")
        data_range = victim.spec.bounds or _USUAL_RANGES[0]
    return fitted(victim, examples, data_range=data_range, bgr=bgr, insist=insist)


def fitted(
    victim: Victim,
    examples: Examples,
    *,
    data_range: Range | None = None,
    bgr: bool | None = None,
    insist: bool = False,
) -> tuple[Victim, Examples]:
    """`load_for`, for examples that are loaded already."""
    stored_ranges = _stored_ranges(examples, victim.spec.bounds, data_range)
    if victim.spec.bounds:
        pairs = [(stored, victim.spec.bounds) for stored in stored_ranges]
    else:
        pairs = [(stored_ranges[0], wanted) for wanted in dict.fromkeys([stored_ranges[0], *_USUAL_RANGES])]
    orders = [False] if examples.shape[-1] != 3 else [False, True] if bgr is None else [bgr]
    views = [_view(examples, *pair, reverse, len(stored_ranges) > 1) for reverse in orders for pair in pairs]
    victim, examples = settle(victim, views, insist=insist, is_declared=victim.spec.bounds is not None)
    return victim.declaring(bounds=examples.reading["bounds"]), examples


def bridges(victim: Victim, examples: Examples, surrogate: Victim) -> list[Callable[[Tensor], Tensor]]:
    """A way to the surrogate's image size for each order of colours, and for each range that it may want."""
    (low, high), shape = victim.spec.bounds or _USUAL_RANGES[0], image_shape(surrogate)

    def bridge(wanted: Range, reverse: bool, images: Tensor) -> Tensor:
        images = (images - low) * ((wanted[1] - wanted[0]) / (high - low)) + wanted[0]
        if tuple(images.shape[1:3]) != shape[:2]:
            images = ops.image.resize(images, shape[:2], antialias=True)
        if images.shape[-1] != shape[2]:
            images = ops.repeat(ops.mean(images, axis=-1, keepdims=True), shape[2], axis=-1)
        return ops.clip(images[..., ::-1] if reverse else images, *wanted)

    ranges = [surrogate.spec.bounds] if surrogate.spec.bounds else _USUAL_RANGES
    return [partial(bridge, wanted, reverse) for reverse in (False, True) for wanted in ranges]


def _stored_ranges(examples: Examples, bounds: Range | None, given: Range | None) -> list[Range]:
    """What black and white may be in these examples: the ranges that hold them, and that they fill a fair part of."""
    extremes = [(part.min(), part.max()) for part in map(examples.inputs, examples.batches(256))]
    low, high = float(np.min(extremes)), float(np.max(extremes))
    known = [given] if given else dict.fromkeys([*([tuple(bounds)] if bounds else []), *_USUAL_RANGES])
    holding = [(black, white) for black, white in known if np.float32(black) <= low and high <= np.float32(white)]
    if not holding:
        black, white = next(iter(known))
        raise InputError(
            f"{examples.name} ranges from {low:g} to {high:g}, outside the bounds {black:g} to {white:g}. Give the "
            "values of black and white: the model's as `bounds` and, if they differ, the data's as `data_range`."
        )
    narrowest = min(white - black for black, white in holding)
    return [(black, white) for black, white in holding if white - black <= 4 * narrowest]


def _view(examples: Examples, stored: Range, wanted: Range, reverse: bool, names_stored: bool) -> Examples:
    given = f"`bounds=({wanted[0]:g}, {wanted[1]:g})`" + (" `bgr=True`" if reverse else "")
    given += f" `data_range=({stored[0]:g}, {stored[1]:g})`" if names_stored else ""
    words = f"pixel values from {wanted[0]:g} to {wanted[1]:g}" + (", colours reversed (BGR)" if reverse else "")
    reading = {"bounds": list(wanted), "data_range": list(stored), "bgr": reverse, "settings": given, "words": words}
    return examples.viewed(partial(_converted, stored, wanted, reverse), reading)


def _converted(stored: Range, wanted: Range, reverse: bool, images: np.ndarray, _: np.ndarray) -> np.ndarray:
    if tuple(stored) != tuple(wanted):
        shares = (images.astype(np.float64) - stored[0]) / (stored[1] - stored[0])
        images = np.clip(wanted[0] + shares * (wanted[1] - wanted[0]), *wanted)
    return images[..., ::-1] if reverse else images
