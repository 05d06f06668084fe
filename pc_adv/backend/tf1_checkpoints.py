"""Reading the variables of a TensorFlow 1 checkpoint. No graph is loaded, so no code runs."""

import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from pc_adv.support.errors import InputError, first_line


class Checkpoint:
    """A checkpoint, named by its prefix, one of its files, or a folder that holds only it.

    Attributes:
        shapes: Each variable's shape by its name. The `.index` file alone gives these.
    """

    def __init__(self, path: str | Path) -> None:
        import tensorflow as tf

        path = Path(path)
        indexes = sorted(path.glob("*.index")) if path.is_dir() else [path]
        if len(indexes) != 1:
            raise InputError(f"{path} holds {len(indexes)} checkpoints. Name one's .index file.")
        self.prefix = re.sub(r"\.(index|meta|data-\d+-of-\d+)$", "", str(indexes[0]))
        if not Path(f"{self.prefix}.index").is_file():
            raise InputError(f"{self.prefix}.index does not exist. A checkpoint is an .index and a .data file.")
        try:
            self._reader = tf.train.load_checkpoint(self.prefix)
        except (tf.errors.OpError, ValueError) as error:
            raise InputError(f"Cannot read {self.prefix}.index: {first_line(error)}.") from error
        self.shapes = {name: tuple(shape) for name, shape in self._reader.get_variable_to_shape_map().items()}

    def read(self, name: str) -> np.ndarray:
        """One variable's value."""
        import tensorflow as tf

        try:
            return np.asarray(self._reader.get_tensor(name))
        except (tf.errors.OpError, IndexError) as error:
            raise InputError(f"The .data file of {self.prefix} is missing, damaged or cut off.") from error


def check_shapes(weights: Mapping[str, Any], shapes: Mapping[str, tuple[int, ...]], complaint: str) -> None:
    """Refuse stored variables that lack one of these weights. Axes of size 1, a convolution's, do not count."""
    for name, weight in weights.items():
        if name not in shapes:
            raise InputError(f"{complaint}: it has no {name}.")
        if [size for size in shapes[name] if size != 1] != [size for size in weight.shape if size != 1]:
            raise InputError(f"{complaint}: its {name} has shape {shapes[name]}, not {tuple(weight.shape)}.")


def assign_all(
    weights: Mapping[str, Any], shapes: Mapping[str, tuple[int, ...]], read: Callable[[str], np.ndarray], complaint: str
) -> None:
    """Set each weight to the stored variable of its name."""
    check_shapes(weights, shapes, complaint)
    for name, weight in weights.items():
        weight.assign(read(name).reshape(weight.shape))
