"""Several float32 values at a time inside a Numba kernel, for loops that its compiler cannot vectorise by itself.

They are LLVM's own vectors, which it maps to whatever the processor has. Nothing here checks an array's bounds.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from pc_adv.support.kernels import summing_part

WIDTH = 8  # One register of AVX2.
PANEL = 64  # Eight of them, which keeps both of its multipliers busy.
Lanes = Any


class _Lanes(types.Type):
    """They add, subtract, multiply and divide lane by lane."""

    def __init__(self, width: int) -> None:
        super().__init__(f"lanes{width}")
        self.width = width


def _vector(width: int) -> Any:
    return ir.VectorType(ir.FloatType(), width)


register_model(_Lanes)(lambda manager, kind: models.PrimitiveModel(manager, kind, _vector(kind.width)))


def _instruction(signature: Any, build: Callable[..., Any]) -> tuple[Any, Callable[..., Any]]:
    return signature, lambda context, builder, _, arguments: build(builder, *arguments)


def _call(builder: Any, name: str, returned: Any, *arguments: Any, **flags: Any) -> Any:
    kind = ir.FunctionType(returned, [argument.type for argument in arguments])
    function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}.v{arguments[-1].type.count}f32")
    return builder.call(function, arguments, **flags)


def _arithmetic(function: Any, name: str) -> None:
    type_callable(function)(lambda _: lambda one, other: one if isinstance(one, _Lanes) and one == other else None)
    lower_builtin(function, _Lanes, _Lanes)(lambda context, builder, _, pair: getattr(builder, name)(*pair))


for _function in (operator.add, operator.sub, operator.mul, operator.truediv):
    _arithmetic(_function, f"f{_function.__name__[-3:]}")


def _address(context: Any, builder: Any, kind: Any, array: Any, start: Any, width: int) -> Any:
    first = builder.gep(context.make_array(kind)(context, builder, array).data, [start])
    return builder.bitcast(first, _vector(width).as_pointer())


def _spread(builder: Any, value: Any, width: int) -> Any:
    first = builder.insert_element(ir.VectorType(value.type, width)(None), value, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), width)(None))


def _sources(width: int) -> tuple[Any, Any]:
    @intrinsic
    def load(_: Any, array: Any, start: Any) -> Any:
        """From a contiguous float32 array, counted through all its axes."""

        def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            address = _address(context, builder, array, arguments[0], arguments[1], width)
            return builder.load(address, align=4, typ=_vector(width))

        return _Lanes(width)(array, types.intp), build

    @intrinsic
    def filled(_: Any, value: Any) -> Any:
        """That value in every lane."""
        return _instruction(_Lanes(width)(types.float32), lambda builder, value: _spread(builder, value, width))

    return load, filled


load, filled = _sources(WIDTH)
load_panel, filled_panel = _sources(PANEL)


@intrinsic
def store(_: Any, array: Any, start: Any, values: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = _address(context, builder, array, arguments[0], arguments[1], values.width)
        builder.store(arguments[2], address, align=4)

    return types.void(array, types.intp, values), build


@intrinsic
def multiply_add(_: Any, first: Any, second: Any, addend: Any) -> Any:
    """In one instruction where the processor has one, which then rounds only once."""
    return _instruction(first(first, first, first), lambda builder, *own: _call(builder, "fmuladd", own[0].type, *own))


@intrinsic
def lane(_: Any, values: Any, number: Any) -> Any:
    return _instruction(types.float32(values, types.intp), lambda builder, *pair: builder.extract_element(*pair))


@intrinsic
def if_below(_: Any, first: Any, second: Any, then: Any, otherwise: Any) -> Any:
    """`then` in the lanes where `first` is below `second`, and `otherwise` in the rest."""

    def build(builder: Any, first: Any, second: Any, *choices: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<", first, second), *choices)

    return _instruction(first(first, first, first, first), build)


def _as_bits(builder: Any, flags: Any) -> Any:
    return builder.zext(builder.bitcast(flags, ir.IntType(flags.type.count)), ir.IntType(64))


@intrinsic
def bits_below(_: Any, first: Any, second: Any) -> Any:
    """A number with a bit set for each lane where `first` is below `second`."""
    signature = types.uint64(first, first)
    return _instruction(signature, lambda builder, *pair: _as_bits(builder, builder.fcmp_ordered("<", *pair)))


@intrinsic
def nonzero_bits(_: Any, values: Any) -> Any:
    """The same for the lanes that are not zero, which includes NaN."""
    signature = types.uint64(values)
    return _instruction(signature, lambda own, lanes: _as_bits(own, own.fcmp_unordered("!=", lanes, lanes.type(None))))


@intrinsic
def count_below(_: Any, first: Any, second: Any) -> Any:
    """In how many lanes `first` is below `second`."""
    signature = types.int64(first, first)
    return _instruction(signature, lambda own, *pair: own.ctpop(_as_bits(own, own.fcmp_ordered("<", *pair))))


def _reduction(values: Any, name: str) -> tuple[Any, Callable[..., Any]]:
    def build(builder: Any, lanes: Any) -> Any:
        return _call(builder, f"vector.reduce.{name}", ir.FloatType(), lanes, fastmath=("nnan",))

    return _instruction(types.float32(values), build)


@intrinsic
def least(_: Any, values: Any) -> Any:
    """The smallest lane, if none is NaN."""
    return _reduction(values, "fmin")


@intrinsic
def greatest(_: Any, values: Any) -> Any:
    return _reduction(values, "fmax")


@summing_part
def falloff(distances: Lanes) -> Lanes:
    """`exp(-distances)` to within 1e-5, for `WIDTH` distances from 0 on."""
    part, root = distances * filled(1 / 32), filled(1 / 24)
    for term in (1 / 6, 1 / 2, 1.0, 1.0):
        root = multiply_add(root, part, filled(term))
    root = filled(1) / root
    for _ in range(5):
        root = root * root
    return root


def _integers(lanes: Any) -> Any:
    return ir.VectorType(ir.IntType(32), lanes.type.count)


@intrinsic
def as_keys(_: Any, values: Any, kept: Any, added: Any) -> Any:
    """The values as int32, with only the bits of `kept`, and then those of `added`. Keys travel as if they were floats.

    The values must fit, and must not be NaN.
    """

    def build(builder: Any, values: Any, kept: Any, added: Any) -> Any:
        kept, added = (_spread(builder, own, values.type.count) for own in (kept, added))
        keys = builder.or_(builder.and_(builder.fptosi(values, _integers(values)), kept), added)
        return builder.bitcast(keys, values.type)

    return _instruction(values(values, types.int32, types.int32), build)


@intrinsic
def from_keys(_: Any, keys: Any, kept: Any) -> Any:
    def build(builder: Any, keys: Any, kept: Any) -> Any:
        bits = builder.and_(builder.bitcast(keys, _integers(keys)), _spread(builder, kept, keys.type.count))
        return builder.sitofp(bits, keys.type)

    return _instruction(keys(keys, types.int32), build)


@intrinsic
def in_order(_: Any, first: Any, second: Any) -> Any:
    """Each lane's lesser key, and its greater."""

    def build(context: Any, builder: Any, signature: Any, pair: Any) -> Any:
        one, other = (builder.bitcast(own, _integers(own)) for own in pair)
        is_less = builder.icmp_signed("<", one, other)
        both = builder.select(is_less, one, other), builder.select(is_less, other, one)
        return context.make_tuple(builder, signature.return_type, [builder.bitcast(own, pair[0].type) for own in both])

    return types.UniTuple(first, 2)(first, first), build
