"""A Numba type for `LANES` numbers at once, with Python's operators.

LLVM's loop vectoriser gives up silently on long formulas and on gathers. With an explicit vector
the formula is still written as if for one number, and is vectorised on every processor. A scalar
operand takes the vector's type, so a constant never widens float32.
"""

import operator
from collections.abc import Callable
from typing import Any, TypeAlias

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

from .jit import intrinsic

LANES = 8

# What a formula computes on: a vector inside a kernel, or an array or tensor outside.
Lanes: TypeAlias = Any


class Vector(types.Type):  # type: ignore[misc]
    """`LANES` floats, integers or booleans."""

    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(name=f"sphgeom.Vector({dtype})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, vector: Vector) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, LANES))


MASK = Vector(types.boolean)


def lane_numbers(numbers: Any) -> Any:
    """A constant vector of int32, as `shuffle_vector` takes."""
    numbers = list(numbers)
    return ir.Constant(ir.VectorType(ir.IntType(32), len(numbers)), numbers)


def _coerce(context: Any, builder: Any, value: Any, given: Any, wanted: Vector) -> Any:
    """`value` as a vector: a scalar goes into every lane."""
    if isinstance(given, Vector):
        return value
    blank = ir.Constant(context.get_value_type(wanted), ir.Undefined)
    scalar = context.cast(builder, value, given, wanted.dtype)
    first = builder.insert_element(blank, scalar, ir.IntType(32)(0))
    return builder.shuffle_vector(first, blank, lane_numbers([0] * LANES))


def _common(*operands: Any) -> Vector | None:
    """The one vector type among the operands, if the rest are scalars."""
    vectors = {operand for operand in operands if isinstance(operand, Vector)}
    known = all(isinstance(operand, Vector | types.Number | types.Boolean) for operand in operands)
    return vectors.pop() if known and len(vectors) == 1 else None


def _is_float(value: Any) -> bool:
    return not isinstance(value.type.element, ir.IntType)


def _call(builder: Any, name: str, *operands: Any, returns: Any = None) -> Any:
    """Calls the LLVM intrinsic `name` for the operands' type."""
    vector = operands[0].type
    signature = ir.FunctionType(returns or vector, [operand.type for operand in operands])
    full_name = f"llvm.{name}.v{LANES}{vector.element.intrinsic_name}"
    return builder.call(
        cgutils.get_or_insert_function(builder.module, signature, full_name), operands
    )


def _binary(function: Any, emit: Callable[[Any, Any, Any], Any], gives: Any = None) -> None:
    """Defines `function` on two vectors, or on a vector and a scalar."""

    def typer(left: Any, right: Any) -> Any:
        vector = _common(left, right)
        return None if vector is None else gives or vector

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector = _common(*signature.args)
        assert vector is not None
        pairs = zip(values, signature.args, strict=True)
        return emit(builder, *(_coerce(context, builder, *pair, vector) for pair in pairs))

    type_callable(function)(lambda context: typer)
    lower_builtin(function, Vector, Vector)(lower)
    for scalar in (types.Number, types.Boolean):
        lower_builtin(function, Vector, scalar)(lower)
        lower_builtin(function, scalar, Vector)(lower)


def _unary(function: Any, emit: Callable[[Any, Any], Any]) -> None:
    type_callable(function)(lambda context: lambda x: x if isinstance(x, Vector) else None)
    lower_builtin(function, Vector)(lambda context, builder, _, values: emit(builder, values[0]))


def _arithmetic(on_floats: str, on_integers: str) -> Callable[[Any, Any, Any], Any]:
    def emit(builder: Any, left: Any, right: Any) -> Any:
        if _is_float(left):
            # Fused multiply-adds, but no reordering: formulas rely on how they round.
            return getattr(builder, on_floats)(left, right, flags=["contract"])
        return getattr(builder, on_integers)(left, right)

    return emit


def _comparison(symbol: str) -> Callable[[Any, Any, Any], Any]:
    def emit(builder: Any, left: Any, right: Any) -> Any:
        if not _is_float(left):
            return builder.icmp_signed(symbol, left, right)
        return (builder.fcmp_unordered if symbol == "!=" else builder.fcmp_ordered)(
            symbol, left, right
        )

    return emit


for _name, _on_floats, _on_integers in [
    ("add", "fadd", "add"),
    ("sub", "fsub", "sub"),
    ("mul", "fmul", "mul"),
    ("truediv", "fdiv", ""),
    ("and", "", "and_"),
    ("or", "", "or_"),
    ("xor", "", "xor"),
    ("rshift", "", "ashr"),
]:
    for _form in (f"__{_name}__", f"__i{_name}__"):
        _binary(getattr(operator, _form), _arithmetic(_on_floats, _on_integers))

for _name, _symbol in {
    "lt": "<",
    "le": "<=",
    "gt": ">",
    "ge": ">=",
    "eq": "==",
    "ne": "!=",
}.items():
    _binary(getattr(operator, _name), _comparison(_symbol), MASK)

_unary(operator.neg, lambda builder, x: builder.fneg(x) if _is_float(x) else builder.neg(x))
_unary(operator.invert, lambda builder, x: builder.not_(x))
_unary(abs, lambda builder, x: _call(builder, "fabs", x))


def _lanewise(name: str) -> Any:
    def typer(_: Any, x: Any) -> Any:
        return x(x), lambda context, builder, signature, values: _call(builder, name, *values)

    typer.__name__ = name
    return intrinsic(typer)


def _paired(name: str, emit: Callable[[Any, Any, Any], Any]) -> Any:
    def function(left: Lanes, right: Lanes) -> Lanes:
        raise TypeError(f"simd.{name} works only inside a kernel")

    function.__name__ = function.__qualname__ = name
    _binary(function, emit)
    return function


sqrt = _lanewise("sqrt")
floor = _lanewise("floor")
ceil = _lanewise("ceil")
round = _lanewise("rint")
copysign = _paired("copysign", lambda builder, a, b: _call(builder, "copysign", a, b))
# Where either operand is NaN these give the second, so clamping also removes NaN.
minimum = _paired(
    "minimum", lambda builder, a, b: builder.select(_comparison("<")(builder, a, b), a, b)
)
maximum = _paired(
    "maximum", lambda builder, a, b: builder.select(_comparison(">")(builder, a, b), a, b)
)
full_like = _paired("full_like", lambda builder, vector, scalar: scalar)


@intrinsic
def where(_: Any, mask: Any, yes: Any, no: Any) -> Any:
    """`yes` in the lanes where `mask` holds, else `no`. One of the two may be a scalar."""
    if (vector := _common(yes, no)) is None:
        return None

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pairs = zip(values[1:], signature.args[1:], strict=True)
        return builder.select(values[0], *(_coerce(context, builder, *p, vector) for p in pairs))

    return vector(MASK, yes, no), lower


@intrinsic
def splat(_: Any, scalar: Any) -> Any:
    """A vector with `scalar` in every lane."""
    vector = Vector(types.unliteral(scalar))
    return vector(vector.dtype), lambda context, builder, signature, values: _coerce(
        context, builder, values[0], vector.dtype, vector
    )


@intrinsic
def arange(_: Any) -> Any:
    """The lanes' own numbers, as int64."""
    vector = Vector(types.int64)
    return vector(), lambda context, *_: context.get_value_type(vector)(list(range(LANES)))


@intrinsic
def astype(_: Any, x: Any, dtype: Any) -> Any:
    """Converts as C does. `dtype` is a NumPy type, or a vector or array of the type wanted."""
    source, target = x.dtype, dtype.dtype

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        wider = target.bitwidth > source.bitwidth
        if isinstance(source, types.Float) and isinstance(target, types.Float):
            convert = builder.fpext if wider else builder.fptrunc
        elif isinstance(source, types.Float):
            convert = builder.fptosi if target.signed else builder.fptoui
        elif isinstance(target, types.Float):
            convert = builder.sitofp if source.signed else builder.uitofp
        else:
            convert = (builder.sext if source.signed else builder.zext) if wider else builder.trunc
        return convert(values[0], context.get_value_type(signature.return_type))

    return Vector(target)(x, dtype), lower


@intrinsic
def reinterpret(_: Any, x: Any, dtype: Any) -> Any:
    """The same bits as another type of that width."""
    return Vector(dtype.dtype)(
        x, dtype
    ), lambda context, builder, signature, values: builder.bitcast(
        values[0], context.get_value_type(signature.return_type)
    )


@intrinsic
def bits(_: Any, mask: Any) -> Any:
    """A mask as an integer, with lane 0 in its lowest bit."""
    return types.int64(MASK), lambda context, builder, signature, values: builder.zext(
        builder.bitcast(values[0], ir.IntType(LANES)), ir.IntType(64)
    )


@intrinsic
def largest(_: Any, x: Any) -> Any:
    """The greatest lane of an integer vector."""
    return x.dtype(x), lambda context, builder, signature, values: _call(
        builder, "vector.reduce.smax", values[0], returns=values[0].type.element
    )


@intrinsic
def reverse(_: Any, x: Any) -> Any:
    """The lanes in the opposite order."""
    order = lane_numbers(reversed(range(LANES)))
    return x(x), lambda context, builder, _, values: builder.shuffle_vector(*values * 2, order)


@intrinsic
def lane(_: Any, x: Any, index: Any) -> Any:
    """One lane's value."""
    return x.dtype(
        x, types.int64
    ), lambda context, builder, signature, values: builder.extract_element(*values)


@intrinsic
def has_dtype(_: Any, x: Any, dtype: Any) -> Any:
    """Whether a vector or array is of `dtype`. It is a constant, so the other branch is dropped."""
    same = x.dtype == dtype.dtype
    return types.boolean(x, dtype), lambda context, *_: context.get_constant(types.boolean, same)


@intrinsic
def polynomial(_: Any, x: Any, coefficients: Any) -> Any:
    """Horner's rule on a tuple of coefficients, the constant first."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        scalars = cgutils.unpack_tuple(builder, values[1])
        *terms, total = (_coerce(context, builder, c, coefficients.dtype, x) for c in scalars)
        for term in reversed(terms):
            product = builder.fmul(total, values[0], flags=["contract"])
            total = builder.fadd(product, term, flags=["contract"])
        return total

    return x(x, coefficients), lower
