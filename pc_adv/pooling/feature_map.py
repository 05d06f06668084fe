"""A point layer's output, kept as a product so that a pooling computes only what it needs of it."""

from collections.abc import Callable
from dataclasses import dataclass

from keras import ops

from pc_adv import backend
from pc_adv.backend import Tensor
from pc_adv.backend.smoothing import shared_between_ranks, shares_near
from pc_adv.pooling import host_kernels


@dataclass(frozen=True)
class FeatureMap:
    """`activation(inputs @ kernel + offset)`, not yet multiplied out.

    The offset is the same for all points of a cloud and the activation never decreases, so neither changes
    which point has which rank in a channel. Both can wait until after the sort or the selection.

    Attributes:
        inputs: `[batch, points, width]`.
        kernel: `[width, channels]`.
        rows: The kernel transposed, `[channels, width]`.
        offset: `[channels]`, or `[batch, 1, channels]` where it depends on the cloud.
        piece_size: Clouds to multiply out at a time when selecting; None for all.
        temperature: `[batch]`. With it the gradient reaches points that nearly were picked, or nearly had a rank.
    """

    inputs: Tensor
    kernel: Tensor
    rows: Tensor
    offset: Tensor
    activation: Callable[[Tensor], Tensor]
    piece_size: int | None = None
    temperature: Tensor | None = None

    def by_point(self) -> Tensor:
        """The whole map, `[batch, points, channels]`."""
        points, width = self.inputs.shape[1:]
        products = ops.matmul(ops.reshape(self.inputs, (-1, width)), self.kernel)
        if len(self.offset.shape) == 1:  # On a matrix, product, bias and activation fuse into one kernel.
            return ops.reshape(self.activation(products + self.offset), (-1, points, self.kernel.shape[1]))
        return self.activation(ops.reshape(products, (-1, points, self.kernel.shape[1])) + self.offset)

    def ranked(self) -> Tensor:
        """Each channel in descending order, `[batch, channels, points]`."""
        ranked = host_kernels.sort_descending(backend.with_gradient(_product)(self.rows, self.inputs))
        if (temperature := self.temperature) is None:
            return self._finish(ranked)

        def forward(values: Tensor) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
            return values, lambda upstream: shared_between_ranks(upstream, values, temperature[:, None, None])

        return self._finish(backend.with_gradient(forward)(ops.cast(ranked, "float32")))

    def select(self, choose: Callable[[Tensor], backend.Tensors]) -> Tensor:
        """The features of a few points that each channel picks, `[batch, channels, picks]`.

        `choose` maps `[batch, channels, points]` to the picked values and their indices, both of that shape.
        The exact backward pass runs through the picked points alone: a sparse product in place of a dense one.
        """
        if self.temperature is not None:
            return self._select_smoothly(choose, self.temperature)
        points, width = self.inputs.shape[1:]
        channels = self.kernel.shape[1]

        def forward(inputs: Tensor, rows: Tensor) -> tuple[Tensor, Callable[[Tensor], backend.Tensors]]:
            fixed_rows = ops.stop_gradient(rows)
            values, indices = backend.map_pieces(
                lambda piece: choose(_by_channel(fixed_rows, piece)), [ops.stop_gradient(inputs)], self.piece_size
            )

            def backward(upstream: Tensor) -> backend.Tensors:
                batch = ops.shape(indices)[0]
                point = indices + ops.arange(batch, dtype="int32")[:, None, None] * points
                channel = ops.zeros_like(indices) + ops.arange(channels, dtype="int32")[:, None]
                flat = ops.cast(ops.reshape(inputs, (-1, width)), upstream.dtype)
                to_inputs = backend.sparse_product(point, channel, upstream, batch * points, ops.cast(rows, flat.dtype))
                to_rows = backend.sparse_product(channel, point, upstream, channels, flat)
                return ops.cast(ops.reshape(to_inputs, (-1, points, width)), rows.dtype), ops.cast(to_rows, rows.dtype)

            return values, backward

        return self._finish(backend.with_gradient(forward)(self.inputs, self.rows))

    def _select_smoothly(self, choose: Callable[[Tensor], backend.Tensors], temperature: Tensor) -> Tensor:
        def forward(products: Tensor) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
            picked = choose(ops.stop_gradient(products))[0]

            def backward(upstream: Tensor) -> Tensor:
                shares = shares_near(picked[:, :, :1], products, -1, temperature[:, None, None])
                return ops.sum(upstream, axis=-1, keepdims=True) * shares

            return picked, backward

        products = ops.cast(backend.with_gradient(_product)(self.rows, self.inputs), "float32")
        return self._finish(backend.with_gradient(forward)(products))

    def _finish(self, products: Tensor) -> Tensor:
        offset = ops.reshape(self.offset, (-1, self.kernel.shape[1], 1))
        return self.activation(products + ops.cast(offset, products.dtype))


def _by_channel(rows: Tensor, inputs: Tensor) -> Tensor:
    """The product laid out as `[batch, channels, points]`, so that the large map is never transposed."""
    return ops.matmul(rows[None], ops.transpose(inputs, (0, 2, 1)))


def _product(rows: Tensor, inputs: Tensor) -> tuple[Tensor, Callable[[Tensor], backend.Tensors]]:
    """`_by_channel`, with a backward pass whose transposes fold into its products as well."""

    def backward(upstream: Tensor) -> backend.Tensors:
        return ops.sum(ops.matmul(upstream, inputs), axis=0), ops.matmul(ops.transpose(upstream, (0, 2, 1)), rows[None])

    return _by_channel(rows, inputs), backward


FastPooling = Callable[[FeatureMap], Tensor]
