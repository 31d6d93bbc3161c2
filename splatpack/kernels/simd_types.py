"""Teaches Numba the vector type of `simd`, and its operators. Imported only while a kernel compiles."""

from __future__ import annotations

import operator
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.core.registry import cpu_target
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import lower_builtin, models, register_model

LANES = 16
I32, I64 = ir.IntType(32), ir.IntType(64)
_ELEMENTS = {types.float32: ir.FloatType(), types.int32: I32, types.boolean: ir.IntType(1)}


class Vector(types.Type):
    """`LANES` values of one type, held in as many registers as the CPU needs."""

    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"Vector({dtype})")

    @property
    def llvm(self) -> Any:
        return ir.VectorType(_ELEMENTS[self.dtype], LANES)


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Vector) -> None:
        super().__init__(manager, kind, kind.llvm)


FLOATS, INTS, MASK = Vector(types.float32), Vector(types.int32), Vector(types.boolean)


def common(*kinds: Any) -> Vector:
    """The type of the first vector among `kinds`; floats if all are scalars."""
    return next((kind for kind in kinds if isinstance(kind, Vector)), FLOATS)


def constant(kind: Vector, values: Any) -> Any:
    return ir.Constant(kind.llvm, values if isinstance(values, list) else [values] * LANES)


def shuffle(builder: Any, first: Any, second: Any, lanes: list[int]) -> Any:
    return builder.shuffle_vector(first, second, constant(INTS, lanes))


def spread(context: Any, builder: Any, value: Any, kind: Any, target: Vector) -> Any:
    """A vector as it is, or a scalar converted and copied to every lane."""
    if isinstance(kind, Vector):
        return value
    scalar = context.cast(builder, value, kind, target.dtype)
    first = builder.insert_element(ir.Constant(target.llvm, ir.Undefined), scalar, I32(0))
    return shuffle(builder, first, first, [0] * LANES)


def call(builder: Any, name: str, result: Any, *args: Any) -> Any:
    """Call one of LLVM's own intrinsics."""
    signature = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), args)


def address(context: Any, builder: Any, signature: Any, args: Any, length: Any = LANES) -> Any:
    """A pointer to `length` values from flat offset `args[1]` of the array `args[0]`.

    Where Numba checks bounds, as under NUMBA_BOUNDSCHECK=1, so does this.
    """
    array = context.make_array(signature.args[0])(context, builder, args[0])
    offset = context.cast(builder, args[1], signature.args[1], types.int64)
    if context.enable_boundscheck and length is not None:
        end = builder.add(offset, I64(length) if isinstance(length, int) else length)
        for edge in (offset, end):
            cgutils.do_boundscheck(context, builder, edge, builder.add(array.nitems, I64(1)))
    return builder.gep(array.data, [offset])


def exchange(builder: Any, first: Any, second: Any, width: int) -> tuple[Any, Any]:
    """One round of a transpose: swap the odd runs of `width` lanes in `first` with the even in `second`."""
    low = [lane + LANES - width if lane & width else lane for lane in range(LANES)]
    return shuffle(builder, first, second, low), shuffle(builder, first, second, [n + width for n in low])


def _define(functions: list[Any], emit: Any, result: Vector | None = None) -> None:
    class Template(AbstractTemplate):
        def generic(self, args: Any, keywords: Any) -> Any:
            vectors = {kind for kind in args if isinstance(kind, Vector)}
            if len(vectors) == 1 and all(isinstance(kind, Vector | types.Number) for kind in args):
                return (result or common(*args))(*map(types.unliteral, args))
            return None

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = common(*signature.args)
        values = (spread(context, builder, *pair, kind) for pair in zip(args, signature.args, strict=True))
        return emit(builder, kind == FLOATS, *values)

    for function in functions:
        infer_global(function)(type("Template", (Template,), {"key": function}))
        for kinds in ((Vector,), (Vector, Vector), (Vector, types.Number), (types.Number, Vector)):
            lower_builtin(function, *kinds)(lower)


def _arithmetic(name: str, on_floats: str, on_integers: str) -> None:
    def emit(builder: Any, floats: bool, left: Any, right: Any) -> Any:
        return getattr(builder, on_floats if floats else on_integers)(left, right)

    _define([getattr(operator, name), getattr(operator, "i" + name.rstrip("_"))], emit)


def _comparison(name: str, symbol: str) -> None:
    def emit(builder: Any, floats: bool, left: Any, right: Any) -> Any:
        on_floats = builder.fcmp_unordered if symbol == "!=" else builder.fcmp_ordered
        return (on_floats if floats else builder.icmp_signed)(symbol, left, right)

    _define([getattr(operator, name)], emit, MASK)


def _register() -> None:
    for name in ("add", "sub", "mul"):
        _arithmetic(name, "f" + name, name)
    _arithmetic("truediv", "fdiv", "")
    for name, instruction in {"and_": "and_", "or_": "or_", "lshift": "shl", "rshift": "ashr"}.items():
        _arithmetic(name, "", instruction)
    for name, symbol in {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}.items():
        _comparison(name, symbol)
    _define([operator.neg], lambda builder, floats, value: builder.fneg(value))
    # The compilation that imported this module has already read Numba's registries.
    cpu_target.typing_context.refresh()
    cpu_target.target_context.refresh()


_register()
