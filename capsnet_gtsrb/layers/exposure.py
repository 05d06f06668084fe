"""A correction of exposure that a sticker cannot upset."""

from typing import Any

import keras
from keras import ops

from pc_adv.backend import Tensor

_LEAST_CONTRAST = 0.08  # Keeps a dark image's noise, and an attack on it, from being amplified without end.
_LIMIT = 1.5


@keras.saving.register_keras_serializable("capsnet_gtsrb")
class Exposure(keras.layers.Layer):
    """Centre and scale each image, `[batch, height, width, colours]` in [0, 1], and squash it softly into ±1.5.

    The centre and the scale are means over ranks around the median and the quartiles of the grey levels in its middle.
    A mean and a deviation in their place would let one white sticker wipe out the contrast of a dark sign.
    """

    def call(self, images: Tensor) -> Tensor:
        top, left = (side // 8 for side in images.shape[1:3])
        middle = ops.mean(images[:, top:-top:2, left:-left:2], axis=-1)
        count = middle.shape[1] * middle.shape[2]
        ranked = ops.top_k(ops.reshape(middle, (-1, count)), count)[0]

        def around(share: float) -> Tensor:
            own = ranked[:, round((share - 0.09) * count) : round((share + 0.09) * count)]
            return ops.reshape(ops.mean(own, axis=1), (-1, 1, 1, 1))

        scaled = (images - around(0.5)) * (1 / (around(0.25) - around(0.75) + _LEAST_CONTRAST))
        # Unlike that of tanh, its gradient does not round to zero, which would hide a sticker's pixels from an attack.
        return _LIMIT * scaled * ops.rsqrt(1 + ops.square(scaled))

    def compute_output_shape(self, input_shape: tuple[Any, ...]) -> tuple[Any, ...]:
        return input_shape
