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

_PROVING = Ops(
    minimum=torch.minimum,
    maximum=torch.maximum,
    where=torch.where,
    sum_last=partial(torch.sum, dim=-1),
    argmax_last=partial(torch.argmax, dim=-1),
    one_hot=torch.nn.functional.one_hot,
    transpose=torch.t,
    widen=partial(torch.as_tensor, dtype=torch.float64),
    spreads=lambda rows, own, radii: ((rows - rows[own][:, None]).abs() @ radii[..., None])[..., 0],
    is_proof=True,
)
_VIEWS = "alias detach t transpose permute squeeze unsqueeze select slice expand".split()
_REARRANGING = [*_VIEWS, "clone", "repeat", "flip", "constant_pad_nd", "hardtanh"]
_REARRANGING += "clamp max min amax amin median kthvalue sort topk".split()
_REARRANGING += ["max_pool1d", "max_pool2d_with_indices", "adaptive_max_pool2d"]
_RISING = ("sigmoid", "tanh", "elu", "softplus", "leaky_relu")
_AVERAGING = ("sum", "mean", "avg_pool2d", "_adaptive_avg_pool2d")
_NORMS = ("native_batch_norm", "_native_batch_norm_legit_no_training")
_UNKNOWN = Bounds(None, None)


def operations(*, training: bool) -> Ops:
    narrow = partial(torch.as_tensor, dtype=torch.float32)
    return _PROVING._replace(widen=narrow, is_proof=False) if training else _PROVING


class Bounding(TorchDispatchMode):
    """Open during a forward pass from `inputs`, which may lie anywhere in the `box`.

    In `training` the bounds have gradients, and prove nothing: statistics over the batch stay those of the inputs, and
    dropout keeps its mask.
    """

    def __init__(self, inputs: Tensor, box: Bounds, *, training: bool = False) -> None:
        super().__init__()
        self._ops = operations(training=training)
        # By identity. The tensors are kept, so that no other gets the same.
        self._found: dict[int, tuple[Tensor, Bounds]] = {id(inputs): (inputs, box)}
        self._logits: dict[int, tuple[Bounds, str]] = {}
        self._postponed: list[tuple[Any, ...]] = []

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False

    def before_softmax(self, scores: Tensor) -> tuple[Bounds, str | None]:
        """The bounds of the scores, or of their logits and the name of the last step if that keeps their order."""
        while self._postponed:
            self._follow(*self._postponed.pop(0))
        if id(scores) in self._logits:
            return self._logits[id(scores)]
        if not isinstance(bounds := self._bounds(scores), Bounds) or bounds is _UNKNOWN:
            raise NotBoundedError("The module's scores do not follow from its input by operations that can be bounded.")
        return bounds, None

    def __torch_dispatch__(self, operation: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        returned = operation(*args, **kwargs or {})
        if self._ops.is_proof:
            self._follow(operation, args, kwargs or {}, returned)
        else:  # No gradient is recorded in here.
            self._postponed.append((operation, args, kwargs or {}, returned))
        return returned

    def _follow(self, operation: Any, args: Any, kwargs: dict[str, Any], returned: Any) -> None:
        name = operation.overloadpacket.__name__
        arguments, named = tree_map(self._bounds, (list(args), kwargs))
        refusal = NotBoundedError(f"The operation {name} cannot be bounded.")
        is_random = self._ops.is_proof and torch.Tag.nondeterministic_seeded in operation.tags
        if is_random or any(map(_is_bounded, tree_leaves(named))):
            raise refusal
        if name == "empty_like" or not any(map(_is_bounded, leaves := tree_leaves(arguments))):
            return
        first, *others = tree_leaves(returned)
        if name in _VIEWS and arguments[0] is _UNKNOWN:  # A pool reshapes its positions, whether or not they are used.
            self._found[id(first)] = first, _UNKNOWN
            return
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
        if name == _NORMS[0] and args[5] and not self._ops.is_proof:
            axes = [0, *range(2, first.ndim)]
            arguments[3:6] = args[0].mean(axes), args[0].var(axes, correction=0), False

        def again(*own: Any) -> Tensor:
            return tree_leaves(operation(*own, **kwargs))[0]

        after = _UNKNOWN if is_last else _through(self._ops, name, again, arguments, kwargs)
        if after is None:
            raise refusal
        self._found |= {id(own): (own, _UNKNOWN) for own in others} | {id(first): (first, after)}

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


def _through(
    ops: Ops, name: str, again: Callable[..., Tensor], arguments: list[Any], named: dict[str, Any]
) -> Bounds | None:
    first, rest = arguments[0], arguments[1:]
    if name in ("add", "sub"):
        return intervals.added(ops, first, rest[0], named.get("alpha", 1.0) * (1 if name == "add" else -1))
    if name == "mul":
        return intervals.multiplied(ops, first, rest[0])
    if name == "addmm" and not named and not _is_bounded(first) and not _is_bounded(rest[1]):
        return intervals.added(ops, intervals.dense(ops, *rest), first)
    if name in ("view", "_unsafe_view", "_reshape_alias"):  # Bounds need not lie in memory as the values do.
        return intervals.rearranged(lambda values: values.reshape(rest[0]), [first])
    if name in ("cat", "stack", "maximum", "minimum"):
        return intervals.rearranged(again, arguments)
    if not _is_bounded(first) or any(map(_is_bounded, tree_leaves(rest))):
        return None

    def alone(values: Tensor, _: Any = None) -> Tensor:
        return again(values, *rest)

    if name in _REARRANGING:
        return intervals.rearranged(alone, [first if name in _VIEWS else intervals.without_nan(ops, first)])
    if name == "relu":
        return intervals.rectified(alone, first)
    if name in _RISING and all(own >= 0 for own in rest):
        return intervals.rising(ops, alone, first)
    if name == "neg" or (name == "div" and not named.get("rounding_mode")):
        return intervals.scaled(ops, first, 1 / rest[0] if rest else -1.0, 0.0)
    if name == "mm":
        return intervals.dense(ops, first, rest[0])
    if name in _AVERAGING:
        return intervals.linear(ops, alone, first, None, _window(name, first.lower, alone))
    if name == "convolution":
        kernel, bias, *settings = rest
        terms = kernel.numel() if settings[3] else kernel[0].numel()  # A transposed one has its inputs first.
        after = intervals.linear(ops, lambda values, own: again(values, own, None, *settings), first, kernel, terms)
        return after if bias is None else intervals.added(ops, after, _by_channel(bias, after))
    if name in _NORMS and (name != _NORMS[0] or not rest[4]):
        gain, bias, mean, variance = rest[:4]
        scale = (1 if gain is None else gain) / torch.sqrt(variance + rest[-1])
        centred = intervals.added(ops, first, _by_channel(mean, first), -1.0)
        shift = 0.0 if bias is None else _by_channel(bias, first)
        return intervals.scaled(ops, centred, _by_channel(scale, first), shift)
    return None


def _window(name: str, values: Tensor, pooled: Callable[[Tensor], Tensor]) -> int:
    """At least as many as any one output is made of."""
    return int(values[0, 0].numel() if "pool" in name else values.numel() // pooled(values).numel())


def _by_channel(values: Tensor, like: Bounds) -> Tensor:
    return values.reshape(-1, *[1] * (like.lower.ndim - 2))
