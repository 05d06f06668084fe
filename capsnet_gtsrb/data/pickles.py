"""Udacity's `train.p`, `valid.p` and `test.p`, read without running what a pickle asks for."""

import pickle
from pathlib import Path
from typing import Any

import numpy as np

from pc_adv.data.sources import decoding
from pc_adv.support.errors import InputError

_TRACK_FRAMES = 30


def _numeric_dtype(name: str, *_: bool) -> np.dtype:
    dtype = np.dtype(name, copy=True)
    if dtype.kind not in "biuf":
        raise InputError(f"it holds an array of {dtype}, but only arrays of numbers are loaded.")
    return dtype


# By their last names, since NumPy's modules have moved between versions.
_NUMPY_BUILDERS = {
    "_reconstruct": lambda *_: np.empty(0),  # The pickle then fills it.
    "ndarray": None,  # Only ever an argument of the above.
    "dtype": _numeric_dtype,
    "_frombuffer": np.empty(1).__reduce_ex__(5)[0],
    "scalar": np.uint8(0).__reduce__()[0],
}


class _ArrayUnpickler(pickle.Unpickler):
    """Admits NumPy arrays. Plain containers need no class."""

    def find_class(self, module: str, name: str) -> Any:
        if module.split(".")[0] == "numpy" and name in _NUMPY_BUILDERS:
            return _NUMPY_BUILDERS[name]
        if (module, name) == ("_codecs", "encode"):  # How protocol 2 spells bytes.
            return lambda text, _: text.encode("latin1")
        raise InputError(f"it asks for {module}.{name}, but only NumPy arrays and plain containers are loaded.")


def read_pickle(path: Path) -> tuple[np.ndarray, np.ndarray]:
    """Its `features`, uint8 `[examples, height, width, 3]`, and its `labels`."""
    with decoding(path), path.open("rb") as file:
        content = _ArrayUnpickler(file, encoding="latin1").load()
        if not isinstance(content, dict) or not {"features", "labels"} <= content.keys():
            raise InputError("it must hold a dictionary with features and labels, as Udacity's files do.")
        images, labels = np.asarray(content["features"]), np.asarray(content["labels"])
        if images.dtype != np.uint8 or images.ndim != 4 or images.shape[-1] != 3:
            raise InputError(f"features must be uint8 [examples, height, width, 3], not {images.dtype} {images.shape}.")
        if labels.dtype.kind not in "iu" or labels.shape != (len(images),):
            raise InputError(f"labels must be one integer for each of its {len(images)} images.")
    return images, labels


def tracks_by_position(images: np.ndarray, labels: np.ndarray) -> np.ndarray | None:
    """Each image's track within its class, or None if the images have been shuffled.

    The pickles name no tracks, but keep each one's 30 frames together.
    """
    if np.count_nonzero(np.diff(labels)) > len(labels) / (_TRACK_FRAMES - 1):
        return None
    tracks = np.empty(len(labels), int)
    for label in np.unique(labels):
        frames = np.arange(np.sum(labels == label))
        if len(frames) % _TRACK_FRAMES == _TRACK_FRAMES - 1:
            # One of GTSRB's tracks lacks a frame. Put it where the cuts then fall between the most unlike images.
            jumps = np.abs(np.diff(images[labels == label].astype(np.int16), axis=0)).mean(axis=(1, 2, 3))
            choices = [frames + (frames >= start) for start in range(0, len(frames), _TRACK_FRAMES)]
            frames = max(choices, key=lambda choice: np.diff(choice // _TRACK_FRAMES) @ jumps)
        tracks[labels == label] = frames // _TRACK_FRAMES
    return tracks
