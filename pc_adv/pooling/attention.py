"""The attention-based poolings (section 4.3.1 and appendix B.3 of the DeepSym paper)."""

import math
from collections.abc import Callable
from functools import reduce
from typing import Any

import keras
import numpy as np
from keras import ops

from pc_adv import backend
from pc_adv.backend import Tensor, Tensors
from pc_adv.backend.frozen import FrozenDense, suits_kernels
from pc_adv.pooling.base import Pooling
from pc_adv.pooling.feature_map import FastPooling, FeatureMap
from pc_adv.support.errors import InputError, require_count


@keras.saving.register_keras_serializable("pc_adv")
class AttentionPooling(Pooling):
    """ATT (Ilse et al., 2018; Equation 8): a mean of the points, weighted by `softmax(w tanh(V f))`.

    Args:
        units: The hidden width, L in the paper.
    """

    ranks_points = False

    def __init__(self, units: int = 512, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        require_count("units", units)
        self.units = units
        self.hidden = keras.layers.Dense(units, "tanh", dtype=self.dtype_policy)
        self.score = keras.layers.Dense(1, dtype=self.dtype_policy)

    def build(self, input_shape: tuple[int | None, ...]) -> None:
        super().build(input_shape)
        self.hidden.build(input_shape)
        self.score.build((*input_shape[:-1], self.units))

    def call(self, features: Tensor) -> Tensor:
        return self._weighted_mean(features, [layer(features) for layer in self._branches])

    def fast_path(self, points: int, *, training: bool) -> FastPooling:
        """In an attack, the products skip the zeros that the last ReLU has left."""
        if training or not suits_kernels(ops.cast(self.hidden.kernel, self.hidden.compute_dtype)):
            return lambda features: self(features.by_point())
        layers = [(FrozenDense(own.kernel, own.bias), own.activation) for own in self._branches]

        def pool(features: FeatureMap) -> Tensor:
            whole, has_zeros = features.by_point(), features.activation is keras.activations.relu
            return self._weighted_mean(whole, [finish(layer(whole, has_zeros=has_zeros)) for layer, finish in layers])

        return pool

    @property
    def _branches(self) -> list[keras.layers.Dense]:
        return [self.hidden]

    def _weighted_mean(self, features: Tensor, branches: list[Tensor]) -> Tensor:
        scores = ops.transpose(self.score(reduce(ops.multiply, branches)), (0, 2, 1))
        return ops.matmul(_softmax_over_points(scores), features)[:, 0]

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "units": self.units}


@keras.saving.register_keras_serializable("pc_adv")
class GatedAttentionPooling(AttentionPooling):
    """ATT-GATE (Equation 14): as ATT, with weights `softmax(w (tanh(V f) * sigmoid(U f)))`.

    The paper's Table 5 counts 513 more parameters, the size of a second w, than this equation has.
    """

    def __init__(self, units: int = 512, **kwargs: Any) -> None:
        super().__init__(units, **kwargs)
        self.gate = keras.layers.Dense(units, "sigmoid", dtype=self.dtype_policy)

    def build(self, input_shape: tuple[int | None, ...]) -> None:
        super().build(input_shape)
        self.gate.build(input_shape)

    @property
    def _branches(self) -> list[keras.layers.Dense]:
        return [self.hidden, self.gate]


@keras.saving.register_keras_serializable("pc_adv")
class PMAPooling(Pooling):
    """Pooling by multi-head attention on one learned seed (Lee et al., 2019; Equation 15).

    It follows the Set Transformer's code, whose parameter count is the one in Table 5: there is no separate
    FC(F), the residual is the projected seed, and scores are divided by the root of `units`, not of a head's width.

    Args:
        units: The output width.
        heads: Attention heads, each on `units / heads` consecutive channels.
    """

    ranks_points = False

    def __init__(self, units: int = 128, heads: int = 4, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        require_count("units", units)
        require_count("heads", heads)
        if units % heads:
            raise InputError(f"units must be a multiple of heads, but {units} is not a multiple of {heads}.")
        self.units, self.heads = units, heads
        self.query = keras.layers.Dense(units, dtype=self.dtype_policy)
        self.key = keras.layers.Dense(units, dtype=self.dtype_policy)
        self.value = keras.layers.Dense(units, dtype=self.dtype_policy)
        self.residual = keras.layers.Dense(units, "relu", dtype=self.dtype_policy)

    def build(self, input_shape: tuple[int | None, ...]) -> None:
        super().build(input_shape)
        self.seed = self.add_weight(shape=(1, self.units), initializer="glorot_uniform", name="seed")
        self.key.build(input_shape)
        self.value.build(input_shape)
        self.query.build((None, self.units))
        self.residual.build((None, self.units))

    def call(self, features: Tensor) -> Tensor:
        query, kernel, bias = self._scoring()
        scores = ops.transpose(ops.matmul(features, kernel) + bias, (0, 2, 1))
        return self._output(query, ops.matmul(_softmax_over_points(scores), features))

    def fast_path(self, points: int, *, training: bool) -> FastPooling:
        """In an attack on a CPU, the means come from compiled loops. Their softmax has no use for the bias."""
        if training or not backend.tuned_for_cpu():
            return lambda features: self(features.by_point())
        query, kernel, _ = self._scoring()
        rows = ops.cast(ops.transpose(kernel), "float32")
        attend = backend.with_gradient(lambda features: _means_on_host(rows, features))
        return lambda features: self._output(query, attend(ops.cast(features.by_point(), "float32")))

    @property
    def _by_head(self) -> tuple[int, int, int]:
        return -1, self.heads, self.units // self.heads

    def _scoring(self) -> Tensors:
        """The query, and the kernel and bias that give each point's score for each head.

        Keys and values are linear, so neither is computed for each point: the query goes back through the keys'
        kernel, and the values' kernel takes the weighted mean.
        """
        query = ops.cast(self.query(self.seed), self.compute_dtype)  # A search may run the dense layers in bfloat16.
        scaled = ops.reshape(query, self._by_head) / math.sqrt(self.units)
        kernel, bias = (ops.reshape(own, self._by_head) * scaled for own in (self.key.kernel, self.key.bias))
        return query, ops.sum(kernel, axis=-1), ops.sum(bias, axis=-1)

    def _output(self, query: Tensor, means: Tensor) -> Tensor:
        attended = ops.einsum("bhi,ihc->bhc", means, ops.reshape(self.value.kernel, self._by_head))
        hidden = query + ops.reshape(attended + ops.reshape(self.value.bias, self._by_head), (-1, self.units))
        return hidden + ops.cast(self.residual(hidden), hidden.dtype)

    def compute_output_shape(self, input_shape: tuple[int | None, ...]) -> tuple[int | None, ...]:
        return input_shape[0], self.units

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "units": self.units, "heads": self.heads}


def _means_on_host(rows: Tensor, features: Tensor) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
    from pc_adv.pooling.attention_kernels import attend, attend_back
    from pc_adv.support.kernels import aligned, as_input

    (batch, points, channels), heads = features.shape, rows.shape[0]

    def ahead(rows: np.ndarray, features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        weights, means = aligned(len(features), heads, points), aligned(len(features), heads, channels)
        for cloud, *outputs in zip(as_input(features), weights, means, strict=True):
            attend(cloud, as_input(rows), *outputs)
        return weights, means

    def back(rows: np.ndarray, *arrays: np.ndarray) -> np.ndarray:
        out = aligned(*arrays[0].shape)
        for cloud, *others in zip(*map(as_input, arrays), out, strict=True):
            attend_back(cloud, as_input(rows), *others)
        return out

    like = [((batch, heads, points), "float32"), ((batch, heads, channels), "float32")]
    weights, means = backend.call_numpy(ahead, [rows, features], like)
    given = [rows, features, weights, means]
    return means, lambda upstream: backend.call_numpy(back, [*given, upstream], [(features.shape, "float32")])[0]


def _softmax_over_points(scores: Tensor) -> Tensor:
    # Keras warns about a softmax over one value, but a cloud of one point is no mistake here.
    return ops.ones_like(scores) if scores.shape[-1] == 1 else ops.softmax(scores)
