"""Set abstraction's layers on the compiled loops, with a gradient by the inputs alone."""

from collections.abc import Callable
from functools import partial

from keras import ops

from pc_adv import backend
from pc_adv.backend import Tensor, Tensors
from pc_adv.backend.frozen import FrozenDense, in_panels


class FrozenBalls:
    """From the first layer's two terms to each ball's maxima, before the last bias and ReLU.

    Make it outside an attack's loop, since it rearranges the kernels.

    Args:
        layers: Each one's kernel and bias, from the second on.
    """

    def __init__(self, layers: list[Tensors]) -> None:
        *middle, (kernel, _) = layers
        self._middle = [FrozenDense(*layer) for layer in middle]
        self._panels, self._transposed = in_panels(kernel), ops.stop_gradient(ops.transpose(kernel))

    def __call__(self, by_point: Tensor, by_centre: Tensor, members: Tensor, balls: Tensor) -> Tensor:
        """`members` and `balls` have the point and the ball of each filled slot, ball by ball."""
        from pc_adv.pointnet.ball_kernels import highest_by_ball, joined, parted, to_winners

        def join(*terms: Tensor) -> tuple[Tensor, Callable[[Tensor], Tensors]]:
            (rows,) = backend.call_numpy(joined, [*terms, members, balls], [((None, by_point.shape[1]), "float32")])
            counts, like = [ops.shape(own)[0] for own in terms], [(own.shape, "float32") for own in terms]
            return rows, lambda upstream: backend.call_numpy(parted, [*counts, upstream, rows, members, balls], like)

        def pool(rows: Tensor) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
            channels = self._transposed.shape[0]
            like = [((None, channels), dtype) for dtype in ("float32", "int32")]
            maxima, winners = backend.call_numpy(partial(highest_by_ball, channels), [rows, balls, self._panels], like)

            def back(upstream: Tensor) -> Tensor:
                given = [ops.shape(rows)[0], upstream, winners, self._transposed]
                return backend.call_numpy(to_winners, given, [(rows.shape, "float32")])[0]

            return maxima, back

        hidden = backend.with_gradient(join)(by_point, by_centre)
        for dense in self._middle:
            hidden = dense(hidden, rectified=True)
        return backend.with_gradient(pool)(hidden)
