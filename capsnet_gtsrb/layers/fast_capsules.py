"""The CapsuleNet's layers as an attack runs them on a CPU, skipping the zeros that each ReLU leaves.

The 1e-5 that `squash` adds to those zeros is left out, which moves a class capsule's length by about as much.
"""

import threading
from collections.abc import Callable

import keras
import numpy as np
from keras import ops
from numpy.lib.stride_tricks import sliding_window_view

from capsnet_gtsrb.layers.capsules import ClassCapsules, PrimaryCapsules, squash
from pc_adv import backend
from pc_adv.backend import Tensor, Tensors
from pc_adv.backend.frozen import FrozenDense

MOST_CLASSES = 64  # One panel of the loops.
Layer = Callable[[Tensor], Tensor]


def frozen_convolution(layer: keras.layers.Conv2D) -> Layer:
    """A square convolution without padding and with a ReLU, as a dense layer on each patch."""
    from capsnet_gtsrb.layers.capsule_kernels import add_patches
    from pc_adv.support.kernels import aligned, as_input

    (side, _, channels, filters), stride = layer.kernel.shape, layer.strides[0]
    dense = FrozenDense(ops.reshape(layer.kernel, (-1, filters)), layer.bias)

    def cut(images: np.ndarray) -> np.ndarray:
        windows = sliding_window_view(images, (side, side, channels), axis=(1, 2, 3))[:, ::stride, ::stride, 0]
        (patches := aligned(*windows.shape))[:] = windows
        return patches.reshape(*windows.shape[:3], -1)

    def patches_of(images: Tensor) -> tuple[Tensor, Layer]:
        batch, height, width, _ = images.shape

        def join(patches: np.ndarray) -> np.ndarray:
            (joined := aligned(len(patches), height, width * channels)).fill(0)
            add_patches(as_input(patches.reshape(*patches.shape[:3], side, -1)), stride, channels, joined)
            return joined.reshape(-1, height, width, channels)

        shape = (batch, (height - side) // stride + 1, (width - side) // stride + 1, side * side * channels)
        (patches,) = backend.call_numpy(cut, [images], [(shape, "float32")])
        return patches, lambda upstream: backend.call_numpy(join, [upstream], [(images.shape, "float32")])[0]

    return lambda images: dense(backend.with_gradient(patches_of)(images), rectified=True)


def frozen_primary(layer: PrimaryCapsules) -> Layer:
    convolution = frozen_convolution(layer.convolution)

    def capsules_of(features: Tensor) -> Tensor:
        grid = convolution(features)
        capsules = ops.reshape(grid, (-1, grid.shape[1] * grid.shape[2] * layer.types, layer.units))
        return ops.where(capsules == 0, 0, squash(capsules))

    return capsules_of


def by_input(transforms: np.ndarray, spare: int = 0) -> np.ndarray:
    """A class-capsule layer's weights in the order that the loops read them, with room for `spare` more entries."""
    from pc_adv.support.kernels import aligned

    classes, units, size, inputs = transforms.shape
    weights = aligned(inputs, size + spare, units, classes)
    for entry in range(size):
        weights[:, entry] = transforms[:, :, entry].T
    return weights.reshape(inputs, size + spare, -1)


class ByInput:
    """`by_input`, kept until the weights change. Rearranging them takes as long as a hundred queries."""

    def __init__(self) -> None:
        self._lock, self._digest, self._weights = threading.Lock(), np.zeros(0), np.zeros(0)

    def __call__(self, transforms: np.ndarray) -> np.ndarray:
        inputs = transforms.shape[-1]
        digest = np.einsum("ri,i->r", transforms.reshape(-1, inputs), np.sin(np.arange(1, inputs + 1, dtype="float32")))
        with self._lock:
            if not np.array_equal(digest, self._digest):
                self._digest, self._weights = digest, by_input(transforms)
            return self._weights


def frozen_routing(layer: ClassCapsules, rearranged: ByInput) -> tuple[Layer, Layer]:
    """The layer's `summed_votes` and `call`, for capsules from a ReLU: their zeros get no gradient."""
    from capsnet_gtsrb.layers.capsule_kernels import gradients, weighted_sums

    (classes, units, size, inputs), transforms = layer.transforms.shape, ops.convert_to_tensor(layer.transforms)
    (weights,) = backend.call_numpy(rearranged, [transforms], [((inputs, size, units * classes), "float32")])

    def one_round(capsules: Tensor, outputs: Tensor) -> tuple[Tensor, Callable[[Tensor], Tensors]]:
        given, like = [capsules, weights, outputs], [(capsules.shape, "float32"), (outputs.shape, "float32")]
        (sums,) = backend.call_numpy(weighted_sums, given, like[1:])
        return sums, lambda upstream: backend.call_numpy(gradients, [*given, upstream], like)

    def summed(capsules: Tensor) -> Tensor:
        nothing = ops.zeros_like(capsules[:, :1, :1]) + ops.zeros((classes, units))
        return backend.with_gradient(one_round)(capsules, nothing)

    def routed(capsules: Tensor) -> Tensor:
        total = outputs = squash(summed(capsules))
        for _ in range(layer.iterations - 1):
            outputs = squash(backend.with_gradient(one_round)(capsules, total))
            total = total + outputs
        return outputs

    return summed, routed
