"""A dense layer whose weights an attack leaves alone, on the compiled loops that skip a ReLU's zeros."""

from collections.abc import Callable
from functools import partial

import keras
import numpy as np
from keras import ops

from pc_adv import backend
from pc_adv.backend.static_shapes import Tensor


def suits_kernels(weights: Tensor) -> bool:
    """Whether those loops serve a layer with these weights: in float32 on a CPU."""
    return backend.tuned_for_cpu() and keras.backend.standardize_dtype(weights.dtype) == "float32"


def in_panels(matrix: Tensor) -> Tensor:
    """A right factor as the loops read it."""
    from pc_adv.support.lanes import PANEL

    padded = ops.pad(matrix, ((0, 0), (0, -matrix.shape[1] % PANEL)))
    return ops.stop_gradient(ops.transpose(ops.reshape(padded, (matrix.shape[0], -1, PANEL)), (1, 0, 2)))


class FrozenDense:
    """`inputs @ kernel + bias` along the last axis, with a gradient by the inputs alone.

    Make it outside an attack's loop, since it rearranges the kernel.
    """

    def __init__(self, kernel: Tensor, bias: Tensor) -> None:
        self.kernel, self.bias = (ops.stop_gradient(ops.convert_to_tensor(own)) for own in (kernel, bias))
        self._rows = ops.transpose(self.kernel)
        self._panels, self._backward_panels = in_panels(self.kernel), in_panels(self._rows)

    def __call__(self, inputs: Tensor, *, rectified: bool = False, has_zeros: bool = True) -> Tensor:
        """The framework's own product is the quicker one where a factor has no zeros, so it takes those.

        Args:
            rectified: End with a ReLU.
            has_zeros: Whether the inputs come from a ReLU, or are narrow.
        """
        from pc_adv.backend.product_kernels import multiply

        width, units = self.kernel.shape

        def ahead(inputs: np.ndarray, panels: np.ndarray, bias: np.ndarray) -> np.ndarray:
            return multiply(inputs, panels, units, bias=bias, rectified=rectified)

        def back(upstream: np.ndarray, panels: np.ndarray, outputs: np.ndarray) -> np.ndarray:
            return multiply(upstream, panels, width, gate=outputs)

        def forward(rows: Tensor) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
            if has_zeros:
                outputs = _on_host(ahead, units, rows, self._panels, self.bias)
            else:
                outputs = ops.matmul(rows, self.kernel) + self.bias
                outputs = ops.relu(outputs) if rectified else outputs
            if rectified:
                return outputs, lambda upstream: _on_host(back, width, upstream, self._backward_panels, outputs)
            return outputs, lambda upstream: ops.matmul(upstream, self._rows)

        outputs = backend.with_gradient(forward)(ops.reshape(inputs, (-1, width)))
        return ops.reshape(outputs, (-1, *inputs.shape[1:-1], units))

    def highest_product(self, inputs: Tensor, temperature: Tensor | None = None, *, rectified: bool = False) -> Tensor:
        """The maximum of `inputs @ kernel` along axis 1 of `[batch, points, width]`, without the bias.

        Its gradient goes to the first point that has it. With a `temperature` it goes by `shares_near`, less the
        shares that are tiny both for their channel and for their point. `rectified` says that the bias and a ReLU
        follow, so that a channel which they make zero needs no shares.
        """
        from pc_adv.backend.max_kernels import highest, share_out

        units, heats = self.kernel.shape[1], ops.zeros(()) if temperature is None else temperature
        floors = -self.bias if rectified else ops.full((units,), -np.inf)
        lists = [((None,), dtype) for dtype in ("int32", "int32", "float32", "int64")]

        def forward(inputs: Tensor) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
            like = [((inputs.shape[0], units), "float32"), *lists]
            maxima, *near = backend.call_numpy(highest, [inputs, self._panels, floors, heats], like)
            back, like = partial(share_out, inputs.shape[1]), [(inputs.shape, "float32")]
            return maxima, lambda upstream: backend.call_numpy(back, [upstream, self._rows, *near], like)[0]

        return backend.with_gradient(forward)(inputs)


def _on_host(function: Callable[..., np.ndarray], columns: int, rows: Tensor, *others: Tensor) -> Tensor:
    return backend.call_numpy(function, [rows, *others], [((rows.shape[0], columns), "float32")])[0]
