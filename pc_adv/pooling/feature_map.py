"""A point layer's output, kept as a product so that a pooling computes only what it needs of it."""

from collections.abc import Callable
from dataclasses import dataclass

import keras
from keras import ops

from pc_adv import backend
from pc_adv.backend import Tensor, Tensors
from pc_adv.backend.frozen import FrozenDense
from pc_adv.backend.pieces import examples_in_cache
from pc_adv.backend.smoothing import shares_near
from pc_adv.pooling import selection


@dataclass(frozen=True)
class FeatureMap:
    """`activation(inputs @ kernel + offset)`, not yet multiplied out.

    The offset is the same for all points of a cloud and the activation never decreases, so neither changes
    which point has which rank in a channel. Both can wait until after the sort or the selection.

    Attributes:
        inputs: `[batch, points, width]`.
        kernel: `[width, channels]`.
        offset: `[channels]`, or `[batch, 1, channels]` where it depends on the cloud.
        frozen: The same kernel for the compiled loops, if those serve it and no weight needs a gradient. Its bias is
            the offset if that is `[channels]`.
        temperature: `[batch]`. With it the gradient reaches points that nearly were picked, or nearly had a rank.
    """

    inputs: Tensor
    kernel: Tensor
    offset: Tensor
    activation: Callable[[Tensor], Tensor]
    frozen: FrozenDense | None = None
    temperature: Tensor | None = None

    def by_point(self) -> Tensor:
        """The whole map, `[batch, points, channels]`."""
        if self.frozen and self._is_frozen_relu:
            return self.frozen(self.inputs, rectified=True)
        return self._multiplied_out(self.activation)

    def ranked(self) -> Tensor:
        """Each channel in descending order, `[batch, channels, points]`."""
        frozen = self.frozen if len(self.offset.shape) == 1 else None
        sums = frozen(self.inputs) if frozen else self._multiplied_out(keras.activations.linear)
        return self.activation(selection.sort_descending(sums, self.temperature))

    def maximum(self) -> Tensor:
        """Each channel's, `[batch, channels]`. Where points tie, the first takes the exact gradient."""
        if not backend.tuned_for_cpu():
            return self._select(selection.largest)[:, :, 0]
        inputs, kernel = (ops.cast(own, "float32") for own in (self.inputs, self.kernel))
        if self.frozen or self.temperature is not None:
            frozen = self.frozen or FrozenDense(kernel, ops.zeros_like(kernel[0]))
            maxima = frozen.highest_product(inputs, self.temperature, rectified=self._is_frozen_relu)
            return self._finish(maxima[..., None])[:, :, 0]
        return self._finish(_picked(inputs, kernel, lambda own: selection.fused_largest(own, kernel)))[:, :, 0]

    def median(self) -> Tensor:
        """Each channel's, `[batch, channels]`."""
        return ops.mean(self._select(selection.middle), axis=-1)

    @property
    def _is_frozen_relu(self) -> bool:
        return bool(self.frozen) and len(self.offset.shape) == 1 and self.activation is keras.activations.relu

    def _multiplied_out(self, activation: Callable[[Tensor], Tensor]) -> Tensor:
        if len(self.offset.shape) > 1:
            return activation(_product(self.inputs, self.kernel) + self.offset)
        # On a matrix, product, bias and activation fuse into one kernel.
        rows = activation(ops.matmul(ops.reshape(self.inputs, (-1, self.kernel.shape[0])), self.kernel) + self.offset)
        return ops.reshape(rows, (-1, self.inputs.shape[1], self.kernel.shape[1]))

    def _select(self, choose: Callable[[Tensor], Tensors]) -> Tensor:
        """The features of a few points that each channel picks, `[batch, channels, picks]`.

        `choose` maps `[batch, points, channels]` to the picked values and their points, both of that shape.
        """
        if (temperature := self.temperature) is not None:
            return self._select_smoothly(choose, temperature)
        kernel, size = ops.stop_gradient(self.kernel), examples_in_cache(self.inputs.shape[1] * self.kernel.shape[1])

        def pick(inputs: Tensor) -> Tensors:
            return backend.map_pieces(lambda piece: choose(_product(piece, kernel)), [inputs], size)

        return self._finish(_picked(self.inputs, self.kernel, pick))

    def _select_smoothly(self, choose: Callable[[Tensor], Tensors], temperature: Tensor) -> Tensor:
        def forward(products: Tensor) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
            picked = choose(ops.stop_gradient(products))[0]

            def backward(upstream: Tensor) -> Tensor:
                shares = shares_near(picked[:, None, :, 0], products, 1, temperature[:, None, None])
                return ops.sum(upstream, axis=-1)[:, None] * shares

            return picked, backward

        return self._finish(backend.with_gradient(forward)(ops.cast(_product(self.inputs, self.kernel), "float32")))

    def _finish(self, products: Tensor) -> Tensor:
        offset = ops.reshape(self.offset, (-1, self.kernel.shape[1], 1))
        return self.activation(products + ops.cast(offset, products.dtype))


def _picked(inputs: Tensor, kernel: Tensor, pick: Callable[[Tensor], Tensors]) -> Tensor:
    """The products that `pick` finds for these inputs, with a backward pass through their points alone."""
    (points, width), channels = inputs.shape[1:], kernel.shape[1]

    def forward(inputs: Tensor, rows: Tensor) -> tuple[Tensor, Callable[[Tensor], Tensors]]:
        values, indices = pick(ops.stop_gradient(inputs))

        def backward(upstream: Tensor) -> Tensors:
            batch = ops.shape(indices)[0]
            point = indices + ops.arange(batch, dtype="int32")[:, None, None] * points
            channel = ops.zeros_like(indices) + ops.arange(channels, dtype="int32")[:, None]
            flat = ops.cast(ops.reshape(inputs, (-1, width)), upstream.dtype)
            to_inputs = backend.sparse_product(point, channel, upstream, batch * points, ops.cast(rows, flat.dtype))
            to_rows = backend.sparse_product(channel, point, upstream, channels, flat)
            return ops.cast(ops.reshape(to_inputs, (-1, points, width)), rows.dtype), ops.cast(to_rows, rows.dtype)

        return values, backward

    return backend.with_gradient(forward)(inputs, ops.transpose(kernel))


def _product(inputs: Tensor, kernel: Tensor) -> Tensor:
    rows = ops.matmul(ops.reshape(inputs, (-1, kernel.shape[0])), kernel)
    return ops.reshape(rows, (-1, inputs.shape[1], kernel.shape[1]))


FastPooling = Callable[[FeatureMap], Tensor]
