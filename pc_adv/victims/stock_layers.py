"""A fast path for someone else's Keras model of point sets, found by watching its stock layers run.

The model's own code runs as ever, so it may be sequential, functional or a subclass, with any layers in between.
Wherever a dense layer on each point leads into batch normalisation, a ReLU or a maximum over the points, the result is
taken from `FrozenDense` instead. Nothing then uses the stock operations, and the compiler drops them.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple, Self

import keras
from keras import activations, layers, ops

from pc_adv import backend
from pc_adv.backend import Tensor
from pc_adv.backend.frozen import FrozenDense
from pc_adv.backend.host_passes import present_temperature
from pc_adv.backend.pieces import examples_in_cache
from pc_adv.backend.precision import nested_layers

_POOLED_WIDTH = 128  # What a fused layer counts for when a piece is sized.


class _Chain(NamedTuple):
    """How a tensor came from `inputs`: by a dense layer, any batch normalisations, and perhaps a ReLU."""

    inputs: Tensor
    steps: tuple[Any, ...]
    is_rectified: bool


class StockLayers:
    """See `HasFastPath`."""

    def __init__(self, model: keras.Layer) -> None:
        self._model = model
        self.has_maximum = any(type(layer) in _MAXIMA for layer in nested_layers(model))

    @classmethod
    def of(cls, model: keras.Layer) -> Self | None:
        """None if the model has no layer that would gain."""
        return cls(model) if backend.tuned_for_cpu() and any(map(_is_dense, nested_layers(model))) else None

    def fast_path(self, shape: Sequence[int], *, training: bool) -> Callable[[Tensor], Tensor]:
        if training:
            return partial(self._model, training=True)
        folded: dict[tuple[int, ...], FrozenDense] = {}

        def forward(inputs: Tensor) -> Tensor:
            with _Pass(inputs, folded).watching(self._model):
                return self._model(inputs, training=False)

        forward(ops.zeros((1, *shape)))  # This folds the weights, outside an attack's loop.
        return forward

    def before_maximum(self, inputs: Tensor) -> Tensor:
        """What the first maximum over the points takes, or the inputs if there is none."""
        with (own := _Pass(inputs, {})).watching(self._model):
            self._model(inputs, training=False)
        return own.pooled[0] if own.pooled else inputs

    def after_maximum(self, maxima: Tensor, shape: Sequence[int]) -> Tensor:
        """The model's output with these in that maximum's place. Anything else that reads its inputs gets zeros."""
        inputs = ops.zeros_like(maxima[:, :1, None]) + ops.zeros(shape)
        with _Pass(inputs, {}, maxima).watching(self._model):
            return self._model(inputs, training=False)

    def piece_size(self, shape: Sequence[int], *, fast: bool = False) -> int | None:
        widest = max(layer.kernel.shape[-1] for layer in nested_layers(self._model) if _is_dense(layer))
        return examples_in_cache(shape[0] * min(widest, _POOLED_WIDTH if fast and self.has_maximum else 1024))


class _Pass:
    """One forward pass. Given `maxima`, those stand in for the first maximum over the points.

    Attributes:
        pooled: What each such maximum has taken.
    """

    def __init__(self, inputs: Tensor, folded: dict[tuple[int, ...], FrozenDense], maxima: Tensor = None) -> None:
        self._graph, self._folded, self._maxima = getattr(inputs, "graph", None), folded, maxima
        self.pooled: list[Tensor] = []
        self._chains: dict[int, tuple[Tensor, _Chain]] = {}  # By a tensor's id. Keeping it keeps the id its own.

    @contextmanager
    def watching(self, model: keras.Layer) -> Iterator[None]:
        watched = [own for own in nested_layers(model) if type(own) in _WATCHED and "call" not in vars(own)]
        for layer in watched:
            vars(layer)["call"] = partial(self._call, layer, layer.call)
        try:
            yield
        finally:
            for layer in watched:
                del vars(layer)["call"]

    def _call(self, layer: Any, call: Callable[..., Tensor], inputs: Tensor, *others: Any, **options: Any) -> Tensor:
        outputs = call(inputs, *others, **options)
        # The model's own `tf.function` would keep what is traced in it, for passes that judge and for exports.
        is_ours = getattr(inputs, "graph", None) is self._graph and not (others or options.get("training"))
        if not (is_ours and len(inputs.shape) == 3 and inputs.shape[1] and layer.compute_dtype == "float32"):
            return outputs
        chain = self._chains.get(id(inputs), (None, None))[1]
        if is_maximum := _is_maximum(layer, inputs.shape[1]):
            self.pooled.append(inputs)
            if self._maxima is not None and len(self.pooled) == 1:
                return ops.reshape(self._maxima, (-1, *outputs.shape[1:]))
        if chain and is_maximum:
            dense = self._dense_of(chain)
            maxima = (
                dense.highest_product(chain.inputs, present_temperature(), rectified=chain.is_rectified) + dense.bias
            )
            return ops.reshape(ops.relu(maxima) if chain.is_rectified else maxima, (-1, *outputs.shape[1:]))
        if not (chain := _extended(chain, layer, inputs)):
            return outputs
        outputs = self._dense_of(chain)(chain.inputs, rectified=True) if chain.is_rectified else outputs
        self._chains[id(outputs)] = outputs, chain
        return outputs

    def _dense_of(self, chain: _Chain) -> FrozenDense:
        if (key := tuple(map(id, chain.steps))) not in self._folded:
            dense, *norms = chain.steps
            kernel = ops.reshape(dense.kernel, dense.kernel.shape[-2:])
            bias = dense.bias if dense.use_bias else ops.zeros_like(kernel[0])
            for norm in norms:
                scale = (norm.gamma if norm.scale else 1) * ops.rsqrt(norm.moving_variance + norm.epsilon)
                kernel, bias = kernel * scale, (bias - norm.moving_mean) * scale + (norm.beta if norm.center else 0)
            self._folded[key] = FrozenDense(kernel, bias)
        return self._folded[key]


_MAXIMA = (layers.GlobalMaxPooling1D, layers.MaxPooling1D)
_WATCHED = (layers.Dense, layers.Conv1D, layers.BatchNormalization, layers.ReLU, layers.Activation, *_MAXIMA)


def _extended(chain: _Chain | None, layer: Any, inputs: Tensor) -> _Chain | None:
    if _is_dense(layer):
        return _Chain(inputs, (layer,), layer.activation is activations.relu)
    if chain and _is_relu(layer):
        return chain._replace(is_rectified=True)
    if chain and not chain.is_rectified and type(layer) is layers.BatchNormalization and layer.axis in (-1, 2):
        return chain._replace(steps=(*chain.steps, layer))
    return None


def _is_dense(layer: Any) -> bool:
    if type(layer) is layers.Conv1D:
        if (layer.kernel_size, layer.strides, layer.groups, layer.data_format) != ((1,), (1,), 1, "channels_last"):
            return False
    elif type(layer) is not layers.Dense:
        return False
    return layer.built and not layer.quantization_mode and layer.activation in (activations.linear, activations.relu)


def _is_relu(layer: Any) -> bool:
    if type(layer) is layers.ReLU:
        return layer.max_value is None and not (layer.negative_slope or layer.threshold)
    return type(layer) is layers.Activation and layer.activation is activations.relu


def _is_maximum(layer: Any, points: int) -> bool:
    if type(layer) not in _MAXIMA or layer.data_format != "channels_last":
        return False
    return type(layer) is layers.GlobalMaxPooling1D or (layer.pool_size == (points,) and layer.padding == "valid")
