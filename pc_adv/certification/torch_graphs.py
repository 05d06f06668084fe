"""Bounds through a PyTorch module, worked out beside one of its forward passes, operation by operation."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

from pc_adv.certification import intervals
from pc_adv.certification.intervals import Bounds, Ops, Tensor
from pc_adv.support.errors import NotBoundedError

_WIDEN = partial(torch.as_tensor, dtype=torch.float64)
OPS = Ops(torch.minimum, torch.maximum, torch.where, partial(torch.sum, dim=-1), torch.t, _WIDEN)
_VIEWS = "alias t transpose permute squeeze unsqueeze select slice expand".split()
_REARRANGING = [*_VIEWS, "clone", "repeat", "flip", "constant_pad_nd", "hardtanh"]
_REARRANGING += "clamp max min amax amin median kthvalue sort topk".split()
_REARRANGING += ["max_pool1d", "max_pool2d_with_indices", "adaptive_max_pool2d"]
_RISING = ("sigmoid", "tanh", "elu", "softplus", "leaky_relu")
_AVERAGING = ("sum", "mean", "avg_pool2d", "_adaptive_avg_pool2d")
_NORMS = ("native_batch_norm", "_native_batch_norm_legit_no_training")
_UNKNOWN = Bounds(None, None)


class Bounding(TorchDispatchMode):
    """Open during a forward pass from `inputs`, which may lie anywhere in the `box`."""

    def __init__(self, inputs: Tensor, box: Bounds) -> None:
        super().__init__()
        # By identity. The tensors are kept, so that no other gets the same.
        self._found: dict[int, tuple[Tensor, Bounds]] = {id(inputs): (inputs, box)}
        self._logits: dict[int, tuple[Bounds, str]] = {}

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False

    def before_softmax(self, scores: Tensor) -> tuple[Bounds, str | None]:
        """The bounds of the scores, or of their logits and the name of the last step if that keeps their order."""
        if id(scores) in self._logits:
            return self._logits[id(scores)]
        if not isinstance(bounds := self._bounds(scores), Bounds) or bounds is _UNKNOWN:
            raise NotBoundedError("The module's scores do not follow from its input by operations that can be bounded.")
        return bounds, None

    def __torch_dispatch__(self, operation: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = operation.overloadpacket.__name__, kwargs or {}
        arguments, named = tree_map(self._bounds, (list(args), kwargs))
        refusal = NotBoundedError(f"The operation {name} cannot be bounded.")
        if torch.Tag.nondeterministic_seeded in operation.tags or any(map(_is_bounded, tree_leaves(named))):
            raise refusal
        returned = operation(*args, **kwargs)
        if not any(map(_is_bounded, leaves := tree_leaves(arguments))):
            return returned
        first, *others = tree_leaves(returned)
        if name in _VIEWS and arguments[0] is _UNKNOWN:  # A pool reshapes its positions, whether or not they are used.
            self._found[id(first)] = first, _UNKNOWN
            return returned
        if any(own is _UNKNOWN for own in leaves) or getattr(first, "dtype", None) != torch.float32:
            raise refusal
        if name.endswith("_"):  # It has also changed whatever shares its memory.
            if not _is_bounded(arguments[0]):
                raise refusal
            name, operation = name[:-1], getattr(torch.ops.aten, name[:-1])
            self._forget(first)
        is_last = name in ("_softmax", "_log_softmax") and args[0].ndim == 2 and args[1] in (1, -1)
        if is_last or (name == "sigmoid" and first.shape[1:] == (1,)):
            self._logits[id(first)] = arguments[0], name

        def again(*own: Any) -> Tensor:
            return tree_leaves(operation(*own, **kwargs))[0]

        after = _UNKNOWN if is_last else _through(name, again, arguments, kwargs)
        if after is None:
            raise refusal
        self._found |= {id(own): (own, _UNKNOWN) for own in others} | {id(first): (first, after)}
        return returned

    def _bounds(self, value: Any) -> Any:
        return self._found[id(value)][1] if id(value) in self._found else value

    def _forget(self, changed: Tensor) -> None:
        place = changed.untyped_storage().data_ptr()
        for key, (tensor, _) in self._found.items():
            if tensor.untyped_storage().data_ptr() == place:
                self._found[key] = tensor, _UNKNOWN
                self._logits.pop(key, None)


class Unread(TorchFunctionMode):
    """Open beside `Bounding`. It refuses the ways in which Python can read values without any operation."""

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if (name := getattr(function, "__name__", "")) in ("numpy", "tolist", "__array__", "__dlpack__"):
            raise NotBoundedError(f"The module reads values with {name}, and what follows cannot be bounded.")
        return function(*args, **kwargs or {})


def _is_bounded(value: Any) -> bool:
    return isinstance(value, Bounds)


def _through(name: str, again: Callable[..., Tensor], arguments: list[Any], named: dict[str, Any]) -> Bounds | None:
    first, rest = arguments[0], arguments[1:]
    if name in ("add", "sub"):
        return intervals.added(OPS, first, rest[0], named.get("alpha", 1.0) * (1 if name == "add" else -1))
    if name == "mul":
        return intervals.multiplied(OPS, first, rest[0])
    if name == "addmm" and not named and not _is_bounded(first) and not _is_bounded(rest[1]):
        return intervals.added(OPS, intervals.dense(*rest), first)
    if name in ("view", "_unsafe_view", "_reshape_alias"):  # Bounds need not lie in memory as the values do.
        return intervals.rearranged(lambda values: values.reshape(rest[0]), [first])
    if name in ("cat", "stack", "maximum", "minimum"):
        return intervals.rearranged(again, arguments)
    if not _is_bounded(first) or any(map(_is_bounded, tree_leaves(rest))):
        return None

    def alone(values: Tensor, _: Any = None) -> Tensor:
        return again(values, *rest)

    if name in _REARRANGING:
        return intervals.rearranged(alone, [first if name in _VIEWS else intervals.without_nan(OPS, first)])
    if name == "relu":
        return intervals.rectified(alone, first)
    if name in _RISING and all(own >= 0 for own in rest):
        return intervals.rising(alone, first)
    if name == "neg" or (name == "div" and not named.get("rounding_mode")):
        return intervals.scaled(OPS, first, 1 / rest[0] if rest else -1.0, 0.0)
    if name == "mm":
        return intervals.dense(first, rest[0])
    if name in _AVERAGING:
        return intervals.linear(alone, first, None, _window(name, first.lower, alone))
    if name == "convolution":
        kernel, bias, *settings = rest
        terms = kernel.numel() if settings[3] else kernel[0].numel()  # A transposed one has its inputs first.
        after = intervals.linear(lambda values, own: again(values, own, None, *settings), first, kernel, terms)
        return after if bias is None else intervals.added(OPS, after, _by_channel(bias, after))
    if name in _NORMS and (name != _NORMS[0] or not rest[4]):
        gain, bias, mean, variance = rest[:4]
        scale = (1 if gain is None else gain) / torch.sqrt(variance + rest[-1])
        centred = intervals.added(OPS, first, _by_channel(mean, first), -1.0)
        shift = 0.0 if bias is None else _by_channel(bias, first)
        return intervals.scaled(OPS, centred, _by_channel(scale, first), shift)
    return None


def _window(name: str, values: Tensor, pooled: Callable[[Tensor], Tensor]) -> int:
    """At least as many as any one output is made of."""
    return int(values[0, 0].numel() if "pool" in name else values.numel() // pooled(values).numel())


def _by_channel(values: Tensor, like: Bounds) -> Tensor:
    return values.reshape(-1, *[1] * (like.lower.ndim - 2))
