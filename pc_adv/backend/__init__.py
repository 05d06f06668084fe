"""Everything that attacks and training need from TensorFlow or JAX, whichever `KERAS_BACKEND` names.

The rest of the project is written in `keras.ops`. Only the code for TensorFlow's own files also imports it.
The functions are documented in the TensorFlow implementation.
"""

from typing import TYPE_CHECKING

import keras

from pc_adv.backend.static_shapes import Tensor as Tensor
from pc_adv.backend.static_shapes import Tensors as Tensors
from pc_adv.support.errors import InputError

NAME: str = keras.backend.backend()

if TYPE_CHECKING or NAME == "tensorflow":
    from pc_adv.backend.on_tensorflow import *  # noqa: F403
elif NAME == "jax":
    from pc_adv.backend.on_jax import *  # noqa: F403
else:
    raise InputError(f"Keras is set to use {NAME}, but pc-adv needs KERAS_BACKEND=tensorflow or jax.")


def require_tensorflow(job: str) -> None:
    """Refuse a job that only TensorFlow can do."""
    if NAME != "tensorflow":
        raise InputError(f"{job} needs TensorFlow. Unset KERAS_BACKEND: a model trained under {NAME} loads there too.")
