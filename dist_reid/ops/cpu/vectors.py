"""SIMD vectors as values in Numba, for the few loops that its compiler does not vectorise well.

They have `+`, `*`, `min` and `max`, with each other or with scalars. `>=` and `!=` give an integer
with one bit for each lane. A vector may span several registers. Nothing checks an index.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

_INT = ir.IntType(32)


class Vector(types.Type):
    def __init__(self, dtype: Any, lanes: int):
        self.dtype, self.lanes = dtype, lanes
        super().__init__(f"Vector({dtype}, {lanes})")


@register_model(Vector)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Vector):
        element = manager.lookup(kind.dtype).get_value_type()
        super().__init__(manager, kind, ir.VectorType(element, kind.lanes))


def inlined(fastmath: bool | set[str] = False) -> Callable[[Any], Any]:
    """Compiles a part of a hot loop. It may not allocate, and so counts no references to arrays."""
    options: dict[str, Any] = {"forceinline": True, "_nrt": False}
    return njit(cache=True, nogil=True, fastmath=fastmath, **options)


def instruction(define: Callable[..., Any]) -> Any:
    """Makes a Numba function of `define`, which takes the arguments' types.

    It returns the result's type, and a function that emits the code: of Numba's context, LLVM's
    builder and the arguments' values.
    """

    def typed(typing_context: Any, *kinds: Any) -> Any:
        (packed,) = kinds = (types.StarArgTuple.from_types(kinds),)
        result, emit = define(*packed)

        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            value = emit(context, builder, *cgutils.unpack_tuple(builder, arguments[0]))
            return context.get_dummy_value() if result is types.none else value

        return result(*kinds), generate

    typed.__name__, typed.__doc__ = define.__name__, define.__doc__
    return intrinsic(prefer_literal=True)(typed)


@instruction
def load(array: Any, index: Any, lanes: Any) -> Any:
    """That many neighbouring elements, from the tuple `index` on."""
    kind = Vector(array.dtype, lanes.literal_value)

    def emit(context: Any, builder: Any, data: Any, at: Any, _: Any) -> Any:
        address = _address(context, builder, array, data, index, at)
        return builder.load(
            builder.bitcast(address, context.get_value_type(kind).as_pointer()), align=1
        )

    return kind, emit


@instruction
def store(array: Any, index: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, data: Any, at: Any, value: Any) -> None:
        address = _address(context, builder, array, data, index, at)
        builder.store(value, builder.bitcast(address, value.type.as_pointer()), align=1)

    return types.none, emit


@instruction
def prefetch(array: Any, index: Any) -> Any:
    """Starts to bring an element's cache line near. It is harmless beyond the array's end."""

    def emit(context: Any, builder: Any, data: Any, at: Any) -> None:
        address = builder.bitcast(
            _address(context, builder, array, data, index, at), cgutils.voidptr_t
        )
        call(builder, "llvm.prefetch.p0", ir.VoidType(), address, _INT(0), _INT(2), _INT(1))

    return types.none, emit


@instruction
def full(value: Any, lanes: Any) -> Any:
    kind = Vector(types.unliteral(value), lanes.literal_value)
    return kind, lambda _, builder, scalar, __: broadcast(builder, scalar, kind.lanes)


@instruction
def as_floats(vector: Any) -> Any:
    kind = Vector(types.float32, vector.lanes)

    def emit(context: Any, builder: Any, value: Any) -> Any:
        return value if vector == kind else builder.sitofp(value, context.get_value_type(kind))

    return kind, emit


@instruction
def shifted(vector: Any, last: Any) -> Any:
    """All lanes but the first, and then `last`."""

    def emit(context: Any, builder: Any, value: Any, scalar: Any) -> Any:
        return pick(
            builder, range(1, vector.lanes + 1), value, broadcast(builder, scalar, vector.lanes)
        )

    return vector, emit


@instruction
def lane_sum(vector: Any) -> Any:
    """The sum of a power of two of floats, by adding halves."""

    def emit(context: Any, builder: Any, value: Any) -> Any:
        while half := value.type.count // 2:
            value = builder.fadd(*(pick(builder, range(at, at + half), value) for at in (0, half)))
        return builder.extract_element(value, _INT(0))

    return vector.dtype, emit


@instruction
def lowest_bit(mask: Any) -> Any:
    """The first lane in the result of a comparison, which must have one."""
    return mask, lambda _, builder, bits: builder.cttz(bits, cgutils.true_bit)


def call(builder: Any, name: str, result: Any, *operands: Any) -> Any:
    kind = ir.FunctionType(result, [operand.type for operand in operands])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), operands)


def pick(builder: Any, lanes: Any, first: Any, second: Any = None) -> Any:
    """A vector of these lanes of `first`, which those of `second` follow."""
    return builder.shuffle_vector(
        first, second or first, ir.VectorType(_INT, len(lanes))(list(lanes))
    )


def broadcast(builder: Any, scalar: Any, lanes: int) -> Any:
    alone = builder.insert_element(ir.VectorType(scalar.type, 1)(None), scalar, _INT(0))
    return pick(builder, [0] * lanes, alone)


def _address(context: Any, builder: Any, array: Any, data: Any, index: Any, at: Any) -> Any:
    parts = zip(cgutils.unpack_tuple(builder, at), index, strict=True)
    indices = [context.cast(builder, part, kind, types.intp) for part, kind in parts]
    fields = context.make_array(array)(context, builder, data)
    return cgutils.get_item_pointer(context, builder, array, fields, indices)


def _define(function: Any, on_floats: Any, on_integers: Any, *, as_bits: bool = False) -> None:
    """Extends `function` to two operands, of which one or both are vectors."""

    def vector_among(*kinds: Any) -> Any:
        return next((kind for kind in kinds if isinstance(kind, Vector)), None)

    @type_callable(function)
    def typer(_: Any) -> Any:
        return lambda a, b: (vector := vector_among(a, b)) and (types.int64 if as_bits else vector)

    @lower_builtin(function, Vector, Vector)
    @lower_builtin(function, Vector, types.Number)
    @lower_builtin(function, types.Number, Vector)
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = vector_among(*signature.args)
        operands = [
            value
            if kind == vector
            else broadcast(builder, context.cast(builder, value, kind, vector.dtype), vector.lanes)
            for value, kind in zip(arguments, signature.args, strict=True)
        ]
        emit = on_floats if isinstance(vector.dtype, types.Float) else on_integers
        result = emit(builder, *operands)
        if as_bits:
            return builder.zext(builder.bitcast(result, ir.IntType(vector.lanes)), ir.IntType(64))
        return result


def _tests(relation: str) -> list[Any]:
    tests = ir.IRBuilder.fcmp_ordered, ir.IRBuilder.icmp_signed
    return [lambda builder, a, b, test=test: test(builder, relation, a, b) for test in tests]


def _choices(relation: str) -> list[Any]:
    return [
        lambda builder, a, b, test=test: builder.select(test(builder, a, b), a, b)
        for test in _tests(relation)
    ]


_define(operator.add, ir.IRBuilder.fadd, ir.IRBuilder.add)
_define(operator.mul, ir.IRBuilder.fmul, ir.IRBuilder.mul)
_define(operator.ge, *_tests(">="), as_bits=True)
_define(operator.ne, *_tests("!="), as_bits=True)
_define(min, *_choices("<"))
_define(max, *_choices(">"))
