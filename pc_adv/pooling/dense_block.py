"""Dense, batch normalisation and an activation: the unit that the papers' networks are made of."""

from collections.abc import Callable
from typing import Any

import keras
from keras import ops

from pc_adv.backend import Tensor
from pc_adv.backend.frozen import FrozenDense, suits_kernels
from pc_adv.support.errors import require_count


@keras.saving.register_keras_serializable("pc_adv")
class DenseBlock(keras.layers.Layer):
    """`activation(BN(x W + b))` along the last axis, with statistics over all other axes.

    Args:
        units: Output width.
        activation: A Keras activation's name, or None.
    """

    def __init__(self, units: int, activation: str | None = "relu", **kwargs: Any) -> None:
        super().__init__(**kwargs)
        require_count("a layer's width", units)
        self.units = units
        self.activation = activation
        self.activate = keras.activations.get(activation)
        self.dense = keras.layers.Dense(units, dtype=self.dtype_policy)
        self.norm = keras.layers.BatchNormalization(momentum=0.9, dtype=self.dtype_policy)

    def build(self, input_shape: tuple[int | None, ...]) -> None:
        self.dense.build(input_shape)
        self.norm.build(self.compute_output_shape(input_shape))

    def call(self, inputs: Tensor, training: bool = False) -> Tensor:
        return self.activate(self.norm(self.dense(inputs), training=training))

    def scale_and_shift(self, mean: Tensor, variance: Tensor) -> tuple[Tensor, Tensor]:
        """Batch normalisation with these statistics, as `x * scale + shift`."""
        scale = self.norm.gamma * ops.rsqrt(variance + self.norm.epsilon)
        return scale, self.norm.beta - mean * scale

    def folded(self) -> tuple[Tensor, Tensor]:
        """The kernel and bias of the one dense layer that equals Dense and BN at inference."""
        scale, shift = self.scale_and_shift(self.norm.moving_mean, self.norm.moving_variance)
        return self.dense.kernel * scale, self.dense.bias * scale + shift

    def folded_on(self, inputs: Tensor, kernel: Tensor, offset: Tensor) -> tuple[Tensor, Tensor]:
        """`folded` in training, for `inputs @ kernel + offset` on `[batch, rows, width]`. It moves the averages.

        The product's statistics follow from the mean and covariance of the inputs, which pays if those are narrower.
        """
        centres = ops.mean(inputs, axis=1, keepdims=True)
        deviations = ops.reshape(inputs - centres, (-1, inputs.shape[-1]))
        count = ops.cast(ops.shape(deviations)[0], deviations.dtype)
        covariance = ops.matmul(ops.transpose(deviations), deviations) / count
        # The variance over all rows is that within the examples plus that between their means.
        example_means = ops.matmul(centres, kernel) + offset
        within = ops.sum(kernel * ops.matmul(covariance, kernel), axis=0)
        mean, variance = ops.mean(example_means, axis=(0, 1)), within + ops.var(example_means, axis=(0, 1))

        for moving, value in ((self.norm.moving_mean, mean), (self.norm.moving_variance, variance)):
            moving.assign(moving * self.norm.momentum + value * (1 - self.norm.momentum))
        scale, shift = self.scale_and_shift(mean, variance)
        return kernel * scale, offset * scale + shift

    def fast_path(
        self, *, training: bool, before: Tensor | None = None, many_rows: bool = False, has_zeros: bool = True
    ) -> Callable[[Tensor], Tensor]:
        """`call` on `[rows, width]` inputs, with batch normalisation folded away at inference.

        With the matrix `before`, it is `call(inputs @ before)` without that product. With `many_rows`, far more than
        the width, a layer that widens is folded in training too. `has_zeros` is as for `FrozenDense`.
        """
        kernel, bias = (self.dense.kernel, self.dense.bias) if training else self.folded()
        if before is not None:
            kernel = ops.matmul(before, kernel)

        def folded_in_training(inputs: Tensor) -> Tensor:
            own_kernel, own_bias = self.folded_on(inputs[None], kernel, bias)
            return self.activate(ops.matmul(inputs, own_kernel) + own_bias)

        if training and many_rows and self.trainable and kernel.shape[0] < self.units:
            return folded_in_training
        if training:
            return lambda inputs: self.activate(self.norm(ops.matmul(inputs, kernel) + bias, training=True))
        kernel, bias = self.lowered(kernel), self.lowered(bias)
        if suits_kernels(kernel) and self.activate is keras.activations.relu:
            frozen = FrozenDense(kernel, bias)
            return lambda inputs: frozen(self.lowered(inputs), rectified=True, has_zeros=has_zeros)
        return lambda inputs: self.activate(ops.matmul(self.lowered(inputs), kernel) + bias)

    def lowered(self, values: Tensor) -> Tensor:
        """`values` in the precision that the dense layer computes in."""
        return ops.cast(values, self.dense.compute_dtype)

    def compute_output_shape(self, input_shape: tuple[int | None, ...]) -> tuple[int | None, ...]:
        return (*input_shape[:-1], self.units)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "units": self.units, "activation": self.activation}
