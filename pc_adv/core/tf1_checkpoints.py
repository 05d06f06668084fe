"""Reading the variables of a TensorFlow 1 checkpoint. No graph is loaded, so no code runs."""

import re
from pathlib import Path

import numpy as np

from pc_adv.core.errors import InputError, first_line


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
