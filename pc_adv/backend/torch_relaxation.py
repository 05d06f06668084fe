"""Other backward passes for PyTorch's own operations, so that they reach into anyone's module.

It watches ATen's operations, which every spelling in Python, TorchScript or an exported program comes down to. The
forward pass stays as it is. A hook on the operation's node in the autograd graph replaces its gradient.
"""

import math
from collections.abc import Callable
from functools import partial
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from pc_adv.backend.smoothing import shared_between_ranks, shares_near

# From the exact gradient by an operation's first input, and the gradient by its first output, to another of the former.
Backward = Callable[[Tensor, Tensor], Tensor]
_ROUNDINGS = ("round", "floor", "ceil", "trunc", "sign", "sgn")
_PICKS = {"max": 1, "min": 1, "amax": 1, "amin": 1, "median": 1, "kthvalue": 2}  # Each has its axis in that argument.
_SORTS = {"sort": 1, "topk": 2}
_POOLS = {f"max_pool{rank}d_with_indices": rank for rank in (2, 3)} | {
    f"adaptive_max_pool{rank}d": rank for rank in (2, 3)
}
_ACTIVATIONS = {"_softmax": "softmax", "sigmoid": "sigmoid"}
_SMALLEST_POOL = 8  # Among fewer values, as in a convolutional network's 2 by 2, none is near enough to share.
_OPS = SimpleNamespace(
    **{name: getattr(torch, name) for name in ("abs", "mean", "sum", "maximum", "cumsum", "ones_like")},
    exp=lambda values: values.clamp_min(-60).exp_(),  # Denormal numbers would slow every later product.
    flip=lambda values, axis: values.flip(axis),
    stop_gradient=torch.detach,
)


class Relaxed(TorchDispatchMode):
    """Open during a forward pass.

    Args:
        straight_through: Take signs and rounding for the identity in the backward pass.
        temperature: Above 0, maxima, pools and sorts share their gradient with the values that nearly counted.

    Attributes:
        has_smoothed: Whether a backward pass has gone through one of those.
    """

    def __init__(self, straight_through: bool, temperature: float) -> None:
        super().__init__()
        self._straight_through, self._temperature, self.has_smoothed = straight_through, temperature, False
        self._pending: list[tuple[Tensor, Backward]] = []
        self._activations: list[tuple[str, Tensor, Tensor]] = []

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """Saying yes would import PyTorch's compiler, which takes seconds."""
        return False

    def __torch_dispatch__(self, operation: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.hook_pending()
        returned = operation(*args, **kwargs or {})
        if args and isinstance(args[0], Tensor) and args[0].requires_grad and torch.is_grad_enabled():
            name = operation.overloadpacket.__name__.rstrip("_")
            output = returned[0] if isinstance(returned, tuple) else returned
            if name in _ACTIVATIONS and output.squeeze().ndim <= 2:
                self._activations.append((_ACTIVATIONS[name], args[0], output))
            elif backward := self._backward(name, args, kwargs or {}, output):
                self._pending.append((output, backward))
        return returned

    def hook_pending(self) -> None:
        """An output gets its node only after the dispatch has returned, so call this once more when the pass ends."""
        while self._pending:
            output, backward = self._pending.pop()
            if output.grad_fn:
                output.grad_fn.register_hook(partial(_replaced, backward))

    def before_activation(self, scores: Tensor) -> tuple[str | None, Tensor]:
        """If these come straight from a softmax or a sigmoid: which, and its input. Otherwise None and themselves."""
        for name, logits, output in self._activations:
            if (output.data_ptr(), output.numel()) == (scores.data_ptr(), scores.numel()):
                logits = logits.reshape(scores.shape)
                if torch.allclose(logits.softmax(-1) if name == "softmax" else logits.sigmoid(), scores, atol=1e-3):
                    return name, logits
        return None, scores

    def _backward(self, name: str, args: Any, kwargs: dict[str, Any], output: Tensor) -> Backward | None:
        if name in _ROUNDINGS and self._straight_through:
            return lambda _, upstream: upstream
        if not self._temperature or not (name in _PICKS or name in _SORTS or name in _POOLS):
            return None
        values, position = args[0].detach(), (_PICKS | _SORTS).get(name, 0)
        axis = kwargs.get("dim", args[position] if len(args) > position else -1 if name in _SORTS else None)
        if name in _SORTS:
            return partial(self._sorted, values, axis)
        if name in _POOLS:
            shape, axes = _tiles(values, output, _POOLS[name], None if name.startswith("adaptive") else args[1:])
        else:
            shape, axes = values.shape, [axis] if isinstance(axis, int) else axis if isinstance(axis, list) else []
        if math.prod(shape[own] for own in axes) < _SMALLEST_POOL:
            return None
        return partial(self._picked, values.reshape(shape), output.detach().clone(), [own % len(shape) for own in axes])

    def _picked(self, values: Tensor, picked: Tensor, axes: list[int], exact: Tensor, upstream: Tensor) -> Tensor:
        self.has_smoothed, kept = True, [1 if axis in axes else size for axis, size in enumerate(values.shape)]
        shares = shares_near(picked.reshape(kept), values, axes, self._temperature, _OPS)
        shared = shares.mul_(upstream.reshape(kept)).reshape(exact.shape)
        # A masked value of minus infinity leaves no scale to share by.
        return shared if values.sum().isfinite() else exact

    def _sorted(self, values: Tensor, axis: Any, exact: Tensor, _: Tensor) -> Tensor:
        if not values.sum().isfinite():
            return exact
        self.has_smoothed, (ranked, order) = True, values.movedim(axis, -1).sort(descending=True)
        shared = shared_between_ranks(exact.movedim(axis, -1).gather(-1, order), ranked, self._temperature, _OPS)
        return torch.empty_like(shared).scatter_(-1, order, shared).movedim(-1, axis)


def _replaced(backward: Backward, by_inputs: Any, by_outputs: Any) -> Any:
    is_reached = by_inputs[0] is not None and by_outputs[0] is not None
    return (backward(by_inputs[0], by_outputs[0]), *by_inputs[1:]) if is_reached else None


def _tiles(values: Tensor, pooled: Tensor, rank: int, settings: Any) -> tuple[Any, list[int]]:
    """A shape for `values` in which each window has axes of its own, and those axes. None if the windows overlap."""
    sides = [(count, size // count) for size, count in zip(values.shape[-rank:], pooled.shape[-rank:], strict=True)]
    shape = (*values.shape[:-rank], *(size for side in sides for size in side))
    is_tiled = math.prod(shape) == values.numel()
    if settings:
        kernel, padding = (settings[0] * rank)[:rank], settings[2] if len(settings) > 2 else ()
        is_tiled = is_tiled and kernel == [window for _, window in sides] and not any(padding)
    return shape, list(range(1 - 2 * rank, 0, 2)) if is_tiled else []
