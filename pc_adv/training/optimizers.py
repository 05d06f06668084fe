"""The optimisers that recipes use."""

import math
from typing import Any

import keras
from keras import ops

from pc_adv import backend
from pc_adv.backend import Tensor

_LARGE_VARIABLE = 1 << 22  # Beyond a processor's cache.
_MOMENTUM = 0.9
_NEWTON_SCHULZ = (3.4445, -4.775, 2.0315)  # Muon's quintic, which lifts small singular values fastest.
_SMALLEST_SCALE = 1e-3
_WARM_UP_SHARE = 0.05


def warmed_cosine(peak: float, steps: int) -> keras.optimizers.schedules.LearningRateSchedule:
    """A learning rate that rises linearly over the first 5% of the steps, and falls to zero along a cosine."""
    warm_up = int(_WARM_UP_SHARE * steps)
    return keras.optimizers.schedules.CosineDecay(
        0.0 if warm_up else peak, steps - warm_up, warmup_target=peak if warm_up else None, warmup_steps=warm_up
    )


class FusedAdam(keras.optimizers.Adam):
    """Adam with the epsilon of the original codebases, and decoupled weight decay on kernels only.

    Keras's update makes a dozen passes over a variable. For a large one they are fused into a single pass.
    """

    def __init__(self, learning_rate: Any, weight_decay: float, **kwargs: Any) -> None:
        super().__init__(learning_rate, epsilon=1e-8, weight_decay=weight_decay or None, **kwargs)
        self.exclude_from_weight_decay(var_names=["bias", "gamma", "beta", "faces", "log_softness"])

    def update_step(self, gradient: Tensor, variable: keras.Variable, learning_rate: Tensor) -> None:
        update_step = super().update_step

        def update(gradient: Tensor, rate: Tensor) -> None:
            update_step(gradient, variable, rate)

        (backend.fused(update) if math.prod(variable.shape) >= _LARGE_VARIABLE else update)(gradient, learning_rate)


class RelativeMuon(FusedAdam):
    """Muon (Jordan et al., 2024) for dense and convolution kernels, and Adam for all other weights.

    Muon steps along the momentum with its singular values set to 1, so that a kernel's many weak directions learn
    as fast as its few strong ones. Keras's own takes no convolution kernels. Here the learning rate is a share of
    each array's initial root mean square, since layers may differ in scale a hundredfold. Vectors, which start at
    zero, take a tenth of the rate as it is. So do the faces of boxes, which are places.
    """

    def __init__(self, learning_rate: Any, weight_decay: float) -> None:
        super().__init__(learning_rate, weight_decay, beta_2=0.99)

    def build(self, variables: list[keras.Variable]) -> None:
        if self.built:
            return
        super().build(variables)
        self._scales, self._directions = {}, {}
        for variable in variables:
            # An optimiser variable, so that a resumed run has the scale that the run began with.
            scale = self._scales[self._var_key(variable)] = self.add_variable((), name="scale")
            spread = ops.maximum(ops.sqrt(ops.mean(ops.square(variable))), _SMALLEST_SCALE)
            scale.assign(spread if len(variable.shape) > 1 and variable.name != "faces" else 0.1)
            if variable.name == "kernel":
                self._directions[self._var_key(variable)] = self.add_variable_from_reference(variable, "direction")

    def update_step(self, gradient: Tensor, variable: keras.Variable, learning_rate: Tensor) -> None:
        rate = learning_rate * self._scales[self._var_key(variable)]
        direction = self._directions.get(self._var_key(variable))
        if direction is None:
            super().update_step(gradient, variable, rate)
            return
        self.assign(direction, _MOMENTUM * direction + gradient)
        self.assign_sub(variable, rate * orthogonalised(_MOMENTUM * direction + gradient))


def orthogonalised(kernel: Tensor) -> Tensor:
    """The kernel, as a matrix from inputs to outputs, with near-equal singular values and a root mean square near 1."""
    matrix = ops.reshape(kernel, (-1, kernel.shape[-1]))
    is_wide = matrix.shape[0] < matrix.shape[1]
    tall = ops.transpose(matrix) if is_wide else matrix
    tall = tall / (ops.sqrt(ops.sum(ops.square(tall))) + 1e-12)
    linear, cubic, quintic = _NEWTON_SCHULZ
    for _ in range(5):
        gram = ops.matmul(ops.transpose(tall), tall)
        tall = linear * tall + ops.matmul(tall, cubic * gram + quintic * ops.matmul(gram, gram))
    return ops.reshape(ops.transpose(tall) if is_wide else tall, kernel.shape) * math.sqrt(tall.shape[0])
