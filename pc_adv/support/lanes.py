"""Eight float32 values at a time inside a Numba kernel, for loops that its compiler cannot vectorise by itself.

They are LLVM's own vectors, which it maps to whatever the processor has. Nothing here checks an array's bounds.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

WIDTH = 8
_VECTOR = ir.VectorType(ir.FloatType(), WIDTH)


class _Lanes(types.Type):
    """They add, subtract and multiply lane by lane."""


_LANES = _Lanes("lanes")
register_model(_Lanes)(lambda manager, kind: models.PrimitiveModel(manager, kind, _VECTOR))


def _instruction(signature: Any, build: Callable[..., Any]) -> tuple[Any, Callable[..., Any]]:
    return signature, lambda context, builder, _, arguments: build(builder, *arguments)


def _arithmetic(function: Any, name: str) -> None:
    type_callable(function)(lambda _: lambda first, second: _LANES if first == second == _LANES else None)
    lower_builtin(function, _Lanes, _Lanes)(lambda context, builder, _, pair: getattr(builder, name)(*pair))


for _function, _name in ((operator.add, "fadd"), (operator.sub, "fsub"), (operator.mul, "fmul")):
    _arithmetic(_function, _name)


def _address(context: Any, builder: Any, kind: Any, array: Any, start: Any) -> Any:
    first = builder.gep(context.make_array(kind)(context, builder, array).data, [start])
    return builder.bitcast(first, _VECTOR.as_pointer())


@intrinsic
def load(_: Any, array: Any, start: Any) -> Any:
    """From a contiguous float32 array, counted through all its axes."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, array, *arguments), align=4, typ=_VECTOR)

    return _LANES(array, types.intp), build


@intrinsic
def store(_: Any, array: Any, start: Any, values: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], _address(context, builder, array, *arguments[:2]), align=4)

    return types.void(array, types.intp, _LANES), build


@intrinsic
def filled(_: Any, value: Any) -> Any:
    """That value in every lane."""

    def build(builder: Any, value: Any) -> Any:
        first = builder.insert_element(_VECTOR(None), value, ir.IntType(32)(0))
        return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), WIDTH)(None))

    return _instruction(_LANES(types.float32), build)


@intrinsic
def lane(_: Any, values: Any, number: Any) -> Any:
    return _instruction(types.float32(_LANES, types.intp), lambda builder, *pair: builder.extract_element(*pair))


@intrinsic
def if_below(_: Any, first: Any, second: Any, then: Any, otherwise: Any) -> Any:
    """`then` in the lanes where `first` is below `second`, and `otherwise` in the rest."""

    def build(builder: Any, first: Any, second: Any, *choices: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<", first, second), *choices)

    return _instruction(_LANES(_LANES, _LANES, _LANES, _LANES), build)


@intrinsic
def bits_below(_: Any, first: Any, second: Any) -> Any:
    """A number with a bit set for each lane where `first` is below `second`."""

    def build(builder: Any, first: Any, second: Any) -> Any:
        bits = builder.bitcast(builder.fcmp_ordered("<", first, second), ir.IntType(WIDTH))
        return builder.zext(bits, ir.IntType(64))

    return _instruction(types.uint64(_LANES, _LANES), build)


@intrinsic
def count_below(_: Any, first: Any, second: Any) -> Any:
    """In how many lanes `first` is below `second`."""

    def build(builder: Any, first: Any, second: Any) -> Any:
        bits = builder.bitcast(builder.fcmp_ordered("<", first, second), ir.IntType(WIDTH))
        return builder.ctpop(builder.zext(bits, ir.IntType(64)))

    return _instruction(types.int64(_LANES, _LANES), build)


def _reduction(name: str) -> tuple[Any, Callable[..., Any]]:
    def build(builder: Any, values: Any) -> Any:
        kind = ir.FunctionType(ir.FloatType(), [_VECTOR])
        reduce = cgutils.get_or_insert_function(builder.module, kind, f"llvm.vector.reduce.{name}.v{WIDTH}f32")
        return builder.call(reduce, [values], fastmath=("nnan",))

    return _instruction(types.float32(_LANES), build)


@intrinsic
def least(_: Any, values: Any) -> Any:
    """The smallest lane, if none is NaN."""
    return _reduction("fmin")


@intrinsic
def greatest(_: Any, values: Any) -> Any:
    return _reduction("fmax")
