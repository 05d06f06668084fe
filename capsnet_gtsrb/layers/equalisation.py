"""The preprocessing of Ameen's networks, as a layer of stock operations."""

from typing import Any

import keras
import numpy as np
from keras import ops

from pc_adv.backend import Tensor
from pc_adv.support.errors import require_count

_LEVELS = 256
_GREY_WEIGHTS = (9798.0, 19235.0, 3735.0)  # OpenCV's, out of 2 ** 15.


@keras.saving.register_keras_serializable("capsnet_gtsrb")
class LocalEqualisation(keras.layers.Layer):
    """RGB in [0, 1], `[batch, height, width, 3]`, to equalised grey in [0, 1], `[batch, height, width, 1]`.

    It rounds to 8 bits, converts to grey as OpenCV does, and replaces each pixel by the share of the pixels within
    `radius` that are no brighter, in 8 bits, as scikit-image's `rank.equalize` does with a disk.

    Those steps have a gradient of zero, which would make any gradient attack fail and prove nothing. So the backward
    pass is that of standardising the grey image: equalisation's own for evenly spread grey values.

    Args:
        radius: In pixels.
    """

    def __init__(self, radius: int = 30, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        require_count("radius", radius)
        self.radius = radius

    def build(self, input_shape: tuple[Any, ...]) -> None:
        self.input_spec = keras.layers.InputSpec(shape=(None, *input_shape[1:3], 3))
        rows, columns = np.indices(input_shape[1:3]).reshape(2, -1)
        is_far = (rows[:, None] - rows) ** 2 + (columns[:, None] - columns) ** 2 > self.radius**2
        self._far_pairs = np.argwhere(is_far).T.astype(np.int32)
        self._window_sizes = np.asarray(np.sum(~is_far, axis=1), np.int32)

    def call(self, images: Tensor) -> Tensor:
        pixels = ops.reshape(images, (-1, len(self._window_sizes), 3))
        weights = ops.convert_to_tensor(_GREY_WEIGHTS, pixels.dtype)
        # These whole numbers stay below 2 ** 24, so float32 holds them exactly.
        levels = ops.round(ops.clip(ops.stop_gradient(pixels), 0, 1) * 255)
        grey = ops.cast(ops.sum(levels * weights, axis=-1) + 2**14, "int32") // 2**15
        exact = ops.cast(255 * self._count_no_brighter(grey) // self._window_sizes, pixels.dtype) / 255

        brightness = ops.sum(pixels * weights, axis=-1) / 2**15
        centred = brightness - ops.mean(brightness, axis=1, keepdims=True)
        smooth = centred * ops.rsqrt(12 * ops.mean(ops.square(centred), axis=1, keepdims=True) + 1 / 255**2)
        return ops.reshape(exact + (smooth - ops.stop_gradient(smooth)), (-1, *images.shape[1:3], 1))

    def _count_no_brighter(self, grey: Tensor) -> Tensor:
        """The window covers nearly the whole image, so count in the whole image and take off the few far pixels."""
        batch = ops.shape(grey)[0]
        bins = grey + _LEVELS * ops.arange(batch, dtype="int32")[:, None]
        flat_bins = ops.reshape(bins, (-1,))
        histograms = ops.segment_sum(ops.ones_like(flat_bins), flat_bins, _LEVELS * batch)
        running = ops.cumsum(ops.reshape(histograms, (-1, _LEVELS)), axis=1)
        in_image = ops.take(ops.reshape(running, (-1,)), bins)

        by_pixel = ops.cast(ops.transpose(grey), "int16")  # The narrowest type that TFLite compares, and only by >=.
        centres, others = self._far_pairs
        no_brighter = ops.take(by_pixel, centres, axis=0) >= ops.take(by_pixel, others, axis=0)
        far = ops.segment_sum(ops.cast(no_brighter, "int32"), centres, len(self._window_sizes))
        return in_image - ops.transpose(far)

    def compute_output_shape(self, input_shape: tuple[Any, ...]) -> tuple[Any, ...]:
        return (*input_shape[:3], 1)
