"""The attention-based poolings (section 4.3.1 and appendix B.3 of the DeepSym paper)."""

import math
from typing import Any

import keras
from keras import ops

from pc_adv.backend import Tensor
from pc_adv.pooling.base import Pooling
from pc_adv.support.errors import InputError, require_count


@keras.saving.register_keras_serializable("pc_adv")
class AttentionPooling(Pooling):
    """ATT (Ilse et al., 2018; Equation 8): a mean of the points, weighted by `softmax(w tanh(V f))`.

    Args:
        units: The hidden width, L in the paper.
    """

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
        scores = ops.transpose(self.score(self._embed(features)), (0, 2, 1))
        return ops.matmul(_softmax_over_points(scores), features)[:, 0]

    def _embed(self, features: Tensor) -> Tensor:
        return self.hidden(features)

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

    def _embed(self, features: Tensor) -> Tensor:
        return self.hidden(features) * self.gate(features)


@keras.saving.register_keras_serializable("pc_adv")
class PMAPooling(Pooling):
    """Pooling by multi-head attention on one learned seed (Lee et al., 2019; Equation 15).

    It follows the Set Transformer's code, whose parameter count is the one in Table 5: there is no separate
    FC(F), the residual is the projected seed, and scores are divided by the root of `units`, not of a head's width.

    Args:
        units: The output width.
        heads: Attention heads, each on `units / heads` consecutive channels.
    """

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
        split = (-1, self.heads, self.units // self.heads)
        query = ops.cast(self.query(self.seed), features.dtype)  # A search may run the dense layers in bfloat16.
        # Keys and values are linear, so neither is computed for each point: the query goes back through the keys'
        # kernel, and the values' kernel takes the weighted mean.
        scaled = ops.reshape(query, split) / math.sqrt(self.units)
        kernel, bias = (ops.sum(ops.reshape(own, split) * scaled, axis=-1) for own in (self.key.kernel, self.key.bias))
        scores = ops.transpose(ops.matmul(features, kernel) + bias, (0, 2, 1))
        means = ops.matmul(_softmax_over_points(scores), features)
        attended = ops.einsum("bhi,ihc->bhc", means, ops.reshape(self.value.kernel, split))
        attended = attended + ops.reshape(self.value.bias, split)
        hidden = query + ops.reshape(attended, (-1, self.units))
        return hidden + ops.cast(self.residual(hidden), hidden.dtype)

    def compute_output_shape(self, input_shape: tuple[int | None, ...]) -> tuple[int | None, ...]:
        return input_shape[0], self.units

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "units": self.units, "heads": self.heads}


def _softmax_over_points(scores: Tensor) -> Tensor:
    # Keras warns about a softmax over one value, but a cloud of one point is no mistake here.
    return ops.ones_like(scores) if scores.shape[-1] == 1 else ops.softmax(scores)
