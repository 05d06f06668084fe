"""From labels as people store them (numbers, one-hot rows or names) to numbers that count from 0."""

from typing import Any

import numpy as np

from pc_adv.data.examples import class_positions
from pc_adv.support.errors import InputError

MAX_CLASSES = 100_000
StoredArray = Any  # An `h5py.Dataset` or its like: an array that is not yet in memory.


def read_labels(stored: StoredArray, count: int, classes: tuple[str, ...] | None) -> np.ndarray:
    """`[count]` integers, or text."""
    if stored.shape in ((count,), (count, 1), (1, count)):
        labels = np.asarray(stored).reshape(-1)
        return _as_text(labels) if labels.dtype.kind in "OSU" else _whole_numbers(labels)
    if len(stored.shape) != 2 or stored.shape[0] != count or stored.dtype.kind not in "biuf":
        raise InputError(f"label must hold one class for each of {count} examples, but has shape {stored.shape}.")
    if classes and stored.shape[1] != len(classes):
        raise InputError(f"label has {stored.shape[1]} columns for {len(classes)} classes. Give each one.")
    rows = np.asarray(stored)
    # Smoothed rows name their class as clearly.
    is_one_hot = (np.abs(rows.sum(axis=1) - 1.0) < 0.01) & (rows >= 0).all(axis=1) & (rows > 0.5).any(axis=1)
    if not is_one_hot.all():
        raise InputError(
            f"label has shape {stored.shape}, but row {is_one_hot.argmin()} is not one-hot. Store one class for each."
        )
    return np.asarray(rows.argmax(axis=1), np.int64)


def read_classes(stored: StoredArray) -> tuple[str, ...] | None:
    """The class names, in their stored order."""
    return tuple(_as_text(np.asarray(stored).reshape(-1)).tolist()) or None


def numbered(labels: np.ndarray, classes: tuple[str, ...] | None) -> tuple[np.ndarray, tuple[str, ...] | None]:
    """Integer labels and the class names. Text counts in the order of `classes`, or else in alphabetical order."""
    if labels.dtype.kind != "U":
        return labels, classes
    distinct, inverse = np.unique(labels, return_inverse=True)
    names = distinct.tolist()
    positions = class_positions(names, classes or ())
    if positions.min() >= 0:
        return positions[inverse], classes
    if positions.max() < 0 and all(name.isdecimal() and int(name) < MAX_CLASSES for name in names):
        return np.array([int(name) for name in names])[inverse], classes
    if classes:
        raise InputError(f"the label {names[positions.argmin()]!r} is not among its classes. Add it there.")
    return inverse, tuple(names)


def _whole_numbers(labels: np.ndarray) -> np.ndarray:
    if labels.dtype.kind not in "biuf" or not np.all(np.isfinite(labels) & (labels == np.floor(labels))):
        raise InputError("labels must be whole numbers or class names.")
    if int(labels.max()) >= MAX_CLASSES:
        raise InputError(
            f"it has the label {int(labels.max()):,}, over the limit of {MAX_CLASSES:,} classes. "
            "Number the classes from 0, or store the labels as text."
        )
    return labels.astype(np.int64)


def _as_text(names: np.ndarray) -> np.ndarray:
    text = np.char.decode(names.astype("S"), "utf-8") if names.dtype.kind in "OS" else names.astype(str)
    return np.char.strip(text)
