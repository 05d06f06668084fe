"""Searching in bfloat16. Weights stay in float32, and so does the pass that judges an attack."""

from collections.abc import Iterator
from contextlib import contextmanager

import keras

from pc_adv import backend
from pc_adv.support import processor
from pc_adv.support.errors import InputError, first_line, require_choice

PRECISIONS = ("float32", "bfloat16")
_PRODUCTS = (keras.layers.Dense, keras.layers.Conv1D, keras.layers.Conv2D)
# A narrower layer gains nothing. It may also be the first, and bfloat16 would round a small step out of its input.
_NARROWEST = 16


def require_precision(precision: str) -> None:
    """Refuse a precision that is unknown, or that this machine would only emulate."""
    require_choice("precision", precision, PRECISIONS)
    if precision == "bfloat16" and not (backend.device_names() or processor.has_bfloat16()):
        raise InputError("This processor has no bfloat16 instructions, so it would be slower. Use float32.")


def nested_layers(model: object) -> list[keras.Layer]:
    """A Keras model and all the layers inside it; none for any other model."""
    return model._flatten_layers() if isinstance(model, keras.Layer) else []  # Keras has no public way in.


@contextmanager
def computing_in(precision: str, model: object) -> Iterator[None]:
    """While this is open, the model's wide dense and convolution layers are traced in that precision."""
    layers = [] if precision == "float32" else [layer for layer in nested_layers(model) if type(layer) in _PRODUCTS]
    policies = [(layer, layer.dtype_policy) for layer in layers if layer.built and layer.kernel.shape[-2] >= _NARROWEST]
    try:
        for layer, _ in policies:
            layer.dtype_policy = f"mixed_{precision}"
        yield
    except TypeError as error:
        if not policies:
            raise
        raise InputError(f"This model does not run in {precision}: {first_line(error)}. Use float32.") from error
    finally:
        for layer, policy in policies:
            layer.dtype_policy = policy
