"""Capsule layers (Sabour et al., 2017), sized and arranged as in Kumar's code."""

from typing import Any

import keras
from keras import ops

from pc_adv.backend import Tensor
from pc_adv.support.errors import require_count

SQUASH_OFFSET = 1e-5


def lengths(capsules: Tensor) -> Tensor:
    """The Euclidean norm of the last axis, with a finite gradient at zero."""
    return ops.sqrt(ops.sum(ops.square(capsules), axis=-1) + 1e-30)


def squash(vectors: Tensor) -> Tensor:
    """Shrink the last axis to the length `n^2 / (1 + n^2)`. As in Kumar's code, 1e-5 is first added to each entry."""
    vectors = vectors + SQUASH_OFFSET
    norm = lengths(vectors)[..., None]
    return vectors * (norm / (1 + ops.square(norm)))


def margin_loss(class_lengths: Tensor, labels: Tensor) -> Tensor:
    """Each example's loss, `[batch]`: the true class should pass 0.9 and, at half weight, no other 0.1."""
    present = ops.one_hot(labels, class_lengths.shape[-1], dtype=class_lengths.dtype)
    too_short, too_long = ops.relu(0.9 - class_lengths), ops.relu(class_lengths - 0.1)
    return ops.sum(present * ops.square(too_short) + 0.5 * (1 - present) * ops.square(too_long), axis=-1)


@keras.saving.register_keras_serializable("capsnet_gtsrb")
class PrimaryCapsules(keras.layers.Layer):
    """A 5 by 5 convolution with stride 2 and a ReLU, cut into squashed capsules, `[batch, capsules, units]`.

    Args:
        types: Capsules at each position.
        units: A capsule's size. It is this many consecutive channels.
    """

    def __init__(self, types: int = 16, units: int = 16, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        require_count("types", types)
        require_count("units", units)
        self.types, self.units = types, units
        self.convolution = keras.layers.Conv2D(types * units, 5, strides=2, activation="relu")

    def build(self, input_shape: tuple[int | None, ...]) -> None:
        self.convolution.build(input_shape)

    def call(self, features: Tensor) -> Tensor:
        grid = self.convolution(features)
        return squash(ops.reshape(grid, (-1, grid.shape[1] * grid.shape[2] * self.types, self.units)))


@keras.saving.register_keras_serializable("capsnet_gtsrb")
class ClassCapsules(keras.layers.Layer):
    """Dynamic routing from capsules `[batch, inputs, size]` to one for each class, `[batch, classes, units]`.

    Each example is routed alone. The coupling coefficients are the softmax over classes times the number of classes,
    so they start at 1, and one iteration is exactly Kumar's released network.

    The votes, 9 MB an example at full size, are never built: each sum and agreement is a matrix product with one
    class's weights. At inference the gradient is exact. In training the coefficients count as constants, which
    halves the cost of the layer.

    Args:
        classes: Their number.
        units: A class capsule's size.
        iterations: Rounds of routing.
    """

    def __init__(self, classes: int, units: int = 32, iterations: int = 3, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        require_count("the number of classes", classes, minimum=2)
        require_count("units", units)
        require_count("routing iterations", iterations)
        self.classes, self.units, self.iterations = classes, units, iterations

    def build(self, input_shape: tuple[Any, ...]) -> None:
        _, inputs, size = input_shape
        self.input_spec = keras.layers.InputSpec(shape=(None, inputs, size))
        # With the input capsules last, a class's slice is contiguous and coefficients broadcast along rows.
        shape = (self.classes, self.units, size, inputs)
        self.transforms = self.add_weight(shape, keras.initializers.RandomNormal(0, 0.01), name="transforms")

    def votes(self, capsules: Tensor) -> Tensor:
        """Each input capsule's prediction of each class capsule, `[batch, inputs, classes, units]`."""
        return ops.einsum("bis,cusi->bicu", capsules, self.transforms)

    def summed_votes(self, capsules: Tensor) -> Tensor:
        """The votes' sum over the input capsules, `[batch, classes, units]`, which is where routing starts."""
        width = capsules.shape[1] * capsules.shape[2]
        rows = ops.reshape(ops.transpose(capsules, (0, 2, 1)), (-1, width))
        sums = ops.matmul(rows, ops.transpose(ops.reshape(self.transforms, (-1, width))))
        return ops.reshape(sums, (-1, self.classes, self.units))

    def call(self, capsules: Tensor, training: bool = False, iterations: int | None = None) -> Tensor:
        columns = ops.transpose(capsules, (0, 2, 1))
        width = columns.shape[1] * columns.shape[2]
        matrices = ops.reshape(self.transforms, (self.classes, self.units, width))
        outputs = squash(self.summed_votes(capsules))
        # Agreement is linear in the output, so the sum of all agreements is the agreement with the sum of all outputs.
        total = ops.zeros_like(outputs)
        for _ in range((iterations or self.iterations) - 1):
            total = total + outputs
            couplings = self._couplings(columns, total, matrices)
            couplings = ops.stop_gradient(couplings) if training else couplings
            weighted = (ops.reshape(columns * coupling[:, None], (-1, width)) for coupling in ops.unstack(couplings))
            by_class = zip(weighted, ops.unstack(matrices), strict=True)
            outputs = squash(ops.stack([ops.matmul(rows, ops.transpose(matrix)) for rows, matrix in by_class], axis=1))
        return outputs

    def _couplings(self, columns: Tensor, outputs: Tensor, matrices: Tensor) -> Tensor:
        """The coefficients, `[classes, batch, inputs]`, from each vote's agreement with `outputs`."""
        by_class = zip(ops.unstack(outputs, axis=1), ops.unstack(matrices), strict=True)
        projected = (ops.reshape(ops.matmul(output, matrix), (-1, *columns.shape[1:])) for output, matrix in by_class)
        agreements = ops.stack([ops.sum(projection * columns, axis=1) for projection in projected])
        # The library's softmax would transpose all of this to bring the classes last.
        weights = ops.exp(agreements - ops.stop_gradient(ops.max(agreements, axis=0)))
        return weights * (self.classes / ops.sum(weights, axis=0))
