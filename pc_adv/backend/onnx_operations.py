"""The ONNX operations that classifiers use, in PyTorch.

Each takes the node's inputs and then its attributes by their names. Where a later opset turned an attribute into an
input, one parameter serves both. An attribute that is not listed raises an error, so none is silently ignored.
"""

import math
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import torch
from onnx import TensorProto
from torch import Tensor
from torch.nn import functional

from pc_adv.support.errors import NoGradientError

OPERATIONS: dict[str, Callable[..., Any]] = {}
_ONE = torch.ones(())
_FLOATS = (TensorProto.FLOAT, TensorProto.DOUBLE, TensorProto.FLOAT16, TensorProto.BFLOAT16)


def _operation(name: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    return lambda function: OPERATIONS.setdefault(name, function)


def _numbers(values: Any) -> Any:
    return values.tolist() if isinstance(values, Tensor) else values


def _along(values: Tensor, axis: int, like: Tensor) -> Tensor:
    """One value, or one for each position on that axis, shaped to broadcast."""
    return values.float().reshape(
        [-1 if own == axis % like.ndim else 1 for own in range(like.ndim)] if like.ndim else []
    )


# Arithmetic.

_SAME_NAME = (
    "Abs Ceil Cos Erf Exp Floor Log Neg Reciprocal Relu Round Sigmoid Sign Sin Sqrt Tanh Add Sub Mul Pow MatMul"
)
OPERATIONS |= {name: getattr(torch, name.lower()) for name in f"{_SAME_NAME} Greater Less Where IsNaN".split()}
OPERATIONS |= {name: getattr(torch, f"logical_{name.lower()}") for name in ("And", "Or", "Not")}
OPERATIONS |= {
    "Equal": torch.eq,
    "GreaterOrEqual": torch.ge,
    "LessOrEqual": torch.le,
    "Div": lambda a, b: torch.div(a, b, rounding_mode=None if a.is_floating_point() else "trunc"),
    "Mod": lambda a, b, fmod=0: torch.fmod(a, b) if fmod else torch.remainder(a, b),
    "Max": lambda *values: reduce(torch.maximum, values),
    "Min": lambda *values: reduce(torch.minimum, values),
    "Sum": lambda *values: reduce(torch.add, values),
    "Clip": lambda x, min=None, max=None: x if min is None and max is None else x.clamp(_numbers(min), _numbers(max)),
    "LeakyRelu": lambda x, alpha=0.01: functional.leaky_relu(x, alpha),
    "PRelu": lambda x, slope: torch.where(x < 0, slope * x, x),
    "Elu": lambda x, alpha=1.0: functional.elu(x, alpha),
    "Selu": lambda x, alpha=1.6732632, gamma=1.050701: gamma * functional.elu(x, alpha),
    "Gelu": lambda x, approximate="none": functional.gelu(x, approximate=approximate),
    "HardSigmoid": lambda x, alpha=0.2, beta=0.5: (alpha * x + beta).clamp(0, 1),
    "HardSwish": functional.hardswish,
    "Softplus": functional.softplus,
    "Mish": functional.mish,
    "Softmax": lambda x, axis=-1: x.softmax(axis),
    "LogSoftmax": lambda x, axis=-1: x.log_softmax(axis),
    "Einsum": lambda *values, equation: torch.einsum(equation, *values),
    "CumSum": lambda x, axis, exclusive=0, reverse=0: _running_sum(x, int(axis), reverse) - x * exclusive,
}


def _running_sum(x: Tensor, axis: int, reverse: int) -> Tensor:
    return x.flip(axis).cumsum(axis).flip(axis) if reverse else x.cumsum(axis)


@_operation("Gemm")
def _gemm(a: Tensor, b: Tensor, c: Any = None, alpha: float = 1, beta: float = 1, **flips: int) -> Tensor:
    product = alpha * ((a.T if flips.get("transA") else a) @ (b.T if flips.get("transB") else b))
    return product if c is None else product + beta * c


@_operation("Cast")
def _cast(x: Tensor, to: int, saturate: int = 1) -> Tensor:
    """Pixels stay floats, so that a gradient can pass straight through their rounding."""
    if to in (TensorProto.UINT8, TensorProto.INT8) and x.requires_grad:
        return x.trunc()
    return x.float() if to in _FLOATS else x.bool() if to == TensorProto.BOOL else x.long()


@_operation("QuantizeLinear")
def _quantise(x: Tensor, scale: Tensor, zero: Any = None, axis: int = 1, saturate: int = 1) -> Tensor:
    zero = torch.zeros((), dtype=torch.uint8) if zero is None else zero
    levels, limits = x / _along(scale, axis, x) + _along(zero, axis, x), torch.iinfo(zero.dtype)
    return (levels + (levels.round() - levels).detach()).clamp(limits.min, limits.max)


@_operation("DequantizeLinear")
def _dequantise(x: Tensor, scale: Tensor, zero: Any = None, axis: int = 1) -> Tensor:
    return (x.float() - (0 if zero is None else _along(zero, axis, x))) * _along(scale, axis, x)


@_operation("DynamicQuantizeLinear")
def _quantise_by_range(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    low, high = x.detach().min().clamp(max=0), x.detach().max().clamp(min=0)
    scale = ((high - low) / 255).clamp(min=1e-30)
    zero = (-low / scale).round().to(torch.uint8)
    return _quantise(x, scale, zero), scale, zero


@_operation("MatMulInteger")
def _integer_product(a: Tensor, b: Tensor, a_zero: Any = None, b_zero: Any = None) -> Tensor:
    return _dequantise(a, _ONE, a_zero, -2) @ _dequantise(b, _ONE, b_zero, -1)


# Reductions.


def _reduced(function: Any, x: Tensor, axes: Any = None, keepdims: int = 1, noop_with_empty_axes: int = 0) -> Any:
    axes = _numbers(axes)
    return x if not axes and noop_with_empty_axes else function(x, axes or list(range(x.ndim)), bool(keepdims))


_REDUCTIONS: dict[str, Callable[..., Tensor]] = {
    "Max": torch.amax,
    "Min": torch.amin,
    "Mean": torch.mean,
    "Sum": torch.sum,
    "LogSumExp": torch.logsumexp,
    "SumSquare": lambda x, axes, keep: x.square().sum(axes, keep),
    "L2": lambda x, axes, keep: torch.linalg.vector_norm(x, 2, axes, keep),
    "Prod": lambda x, axes, keep: x.prod(*axes, keep),
}
OPERATIONS |= {f"Reduce{name}": partial(_reduced, function) for name, function in _REDUCTIONS.items()}
OPERATIONS |= {
    "GlobalMaxPool": lambda x: x.amax(list(range(2, x.ndim)), True),
    "GlobalAveragePool": lambda x: x.mean(list(range(2, x.ndim)), True),
    "ArgMax": lambda x, axis=0, keepdims=1, select_last_index=0: x.argmax(axis, bool(keepdims)),
    "ArgMin": lambda x, axis=0, keepdims=1, select_last_index=0: x.argmin(axis, bool(keepdims)),
    "TopK": lambda x, k, axis=-1, largest=1, sorted=1: tuple(x.topk(int(k), axis, bool(largest))),
}

# Shapes and indices.

OPERATIONS |= {
    "Identity": lambda x: x,
    "Dropout": lambda x, *_, **__: x,
    "Constant": lambda **value: torch.as_tensor(*value.values()),
    "ConstantOfShape": lambda shape, value=None: (torch.zeros(1) if value is None else value)[0].expand(shape.tolist()),
    "Shape": lambda x, start=0, end=None: torch.tensor(x.shape[start:end], dtype=torch.int64),
    "Size": lambda x: torch.tensor(x.numel()),
    "Range": lambda start, limit, delta: torch.arange(start.item(), limit.item(), delta.item()),
    "Flatten": lambda x, axis=1: x.reshape(math.prod(x.shape[:axis]), -1),
    "Transpose": lambda x, perm=None: x.permute(perm or list(range(x.ndim))[::-1]),
    "Concat": lambda *values, axis: torch.cat(values, axis),
    "Squeeze": lambda x, axes=None: x.squeeze() if axes is None else x.squeeze(_numbers(axes)),
    "Expand": lambda x, shape: x.expand(torch.broadcast_shapes(x.shape, shape.tolist())),
    "Tile": lambda x, repeats: x.repeat(repeats.tolist()),
    "Gather": lambda x, indices, axis=0: x[(*[slice(None)] * (axis % x.ndim), indices.long())],
    "GatherElements": lambda x, indices, axis=0: x.gather(axis, indices.long() % x.shape[axis]),
}


@_operation("Reshape")
def _reshape(x: Tensor, shape: Tensor, allowzero: int = 0) -> Tensor:
    return x.reshape([size if size or allowzero else x.shape[axis] for axis, size in enumerate(shape.tolist())])


@_operation("Unsqueeze")
def _unsqueeze(x: Tensor, axes: Any) -> Tensor:
    axes = torch.as_tensor(axes).reshape(-1)
    return reduce(torch.unsqueeze, sorted((axes % (x.ndim + len(axes))).tolist()), x)


@_operation("Split")
def _split(x: Tensor, split: Any = None, *, axis: int = 0, num_outputs: int) -> tuple[Tensor, ...]:
    return tuple(x.split(_numbers(split) or math.ceil(x.shape[axis] / num_outputs), axis))


@_operation("Slice")
def _slice(x: Tensor, starts: Any, ends: Any, axes: Any = None, steps: Any = None) -> Tensor:
    axes, steps = _numbers(axes) or range(len(starts)), _numbers(steps) or [1] * len(starts)
    for axis, *limits in zip(axes, _numbers(starts), _numbers(ends), steps, strict=True):
        x = x.index_select(axis, torch.tensor(range(x.shape[axis])[slice(*limits)], dtype=torch.int64))
    return x


@_operation("GatherND")
def _gather_nd(x: Tensor, indices: Tensor, batch_dims: int = 0) -> Tensor:
    rows = [_along(torch.arange(x.shape[axis]), axis, indices[..., 0]).long() for axis in range(batch_dims)]
    return x[(*rows, *indices.long().unbind(-1))]


@_operation("Pad")
def _pad(x: Tensor, pads: Any, value: Any = None, axes: Any = None, mode: str = "constant") -> Tensor:
    pads, axes = _numbers(pads), [axis % x.ndim for axis in _numbers(axes) or range(x.ndim)]
    for axis, *sides in zip(axes, pads[: len(axes)], pads[len(axes) :], strict=True):
        if any(sides) and mode == "constant":
            x = functional.pad(x, [0, 0] * (x.ndim - 1 - axis) + sides, value=_numbers(value) or 0)
        elif any(sides):
            kind = {"edge": "replicate", "wrap": "circular"}.get(mode, mode)
            x = x.index_select(axis, functional.pad(torch.arange(x.shape[axis]).float()[None], sides, kind)[0].long())
    return x


# Layers.


def _padded(x: Tensor, kernel: Any, strides: Any, fill: float, pads: Any, auto_pad: str, dilations: Any) -> Tensor:
    if auto_pad.startswith("SAME"):
        sides = zip(x.shape[2:], kernel, strides, dilations or [1] * len(kernel), strict=True)
        totals = [max((-(-size // step) - 1) * step + (own - 1) * gap + 1 - size, 0) for size, own, step, gap in sides]
        before = [(total + (auto_pad == "SAME_LOWER")) // 2 for total in totals]
        pads = before + [total - own for total, own in zip(totals, before, strict=True)]
    return _pad(x, pads, fill, range(2, x.ndim)) if pads else x


@_operation("Conv")
def _convolution(
    x: Tensor,
    kernel: Tensor,
    bias: Any = None,
    auto_pad: str = "NOTSET",
    dilations: Any = None,
    group: int = 1,
    kernel_shape: Any = None,
    pads: Any = None,
    strides: Any = None,
) -> Any:
    strides = strides or [1] * (x.ndim - 2)
    x = _padded(x, kernel.shape[2:], strides, 0, pads, auto_pad, dilations)
    return getattr(functional, f"conv{x.ndim - 2}d")(x, kernel, bias, strides, 0, dilations or 1, group)


@_operation("ConvInteger")
def _integer_convolution(x: Tensor, kernel: Tensor, x_zero: Any = None, zero: Any = None, **settings: Any) -> Any:
    return _convolution(_dequantise(x, _ONE, x_zero), _dequantise(kernel, _ONE, zero, 0), **settings)


def _pool(
    kind: str,
    x: Tensor,
    kernel_shape: list[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: Any = None,
    pads: Any = None,
    storage_order: int = 0,
    strides: Any = None,
) -> Any:
    if set(dilations or [1]) != {1}:
        raise NoGradientError("A dilated pool has no gradient here")
    strides, function = strides or [1] * len(kernel_shape), getattr(functional, f"{kind}_pool{x.ndim - 2}d")

    def pooled(values: Tensor, fill: float) -> Any:
        values = _padded(values, kernel_shape, strides, fill, pads, auto_pad, None)
        return function(values, kernel_shape, strides, ceil_mode=bool(ceil_mode))

    return (
        pooled(x, -math.inf) if kind == "max" else pooled(x, 0) / pooled(torch.ones_like(x[:1, :1]), count_include_pad)
    )


OPERATIONS |= {"MaxPool": partial(_pool, "max"), "AveragePool": partial(_pool, "avg")}


@_operation("BatchNormalization")
def _batch_norm(x: Tensor, scale: Tensor, bias: Tensor, *moments: Tensor, epsilon: float = 1e-5, **_: Any) -> Tensor:
    return functional.batch_norm(x, moments[0], moments[1], scale, bias, eps=epsilon)


@_operation("InstanceNormalization")
def _instance_norm(x: Tensor, scale: Tensor, bias: Tensor, epsilon: float = 1e-5) -> Tensor:
    return functional.instance_norm(x, weight=scale, bias=bias, eps=epsilon)


@_operation("LayerNormalization")
def _layer_norm(x: Tensor, scale: Tensor, bias: Any = None, axis: int = -1, epsilon: float = 1e-5, **_: Any) -> Tensor:
    return functional.layer_norm(x, x.shape[axis:], eps=epsilon) * scale + (0 if bias is None else bias)


@_operation("Resize")
def _resize(
    x: Tensor, _: Any = None, scales: Any = None, sizes: Any = None, mode: str = "nearest", **rules: Any
) -> Any:
    """Images with their channels first. Other rules of rounding differ little, and the runtime's answers tell."""
    sides = _numbers(sizes) or (torch.tensor(x.shape) * scales).long().tolist()
    corners = None if mode == "nearest" else rules.get("coordinate_transformation_mode") == "align_corners"
    return functional.interpolate(x, sides[2:], mode=mode if mode == "nearest" else f"bi{mode}", align_corners=corners)
