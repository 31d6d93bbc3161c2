"""Arrays in the module's linear memory, for code that has no allocator."""

from __future__ import annotations

import math
from typing import Any

from splatpack.runtime.jit import intrinsic


@intrinsic
def array_at(typing: Any, address: Any, dtype: Any, shape: Any) -> Any:
    """The C-contiguous array that JavaScript has placed at an address. `shape` is a tuple."""
    from numba.core import cgutils, types

    kind = types.Array(dtype.dtype, len(shape), "C")

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        data = builder.inttoptr(args[0], cgutils.voidptr_t)
        return _array(context, builder, kind, data, cgutils.unpack_tuple(builder, args[2]))

    return kind(types.int64, dtype, types.UniTuple(types.int64, len(shape))), emit


def static(example: Any) -> Any:
    """A function that always gives the same arrays, with the types and shapes of this named tuple's.

    They start as zeros. Their addresses and shapes are constants, which saves registers in every loop.
    """
    group, layouts = type(example), tuple((array.dtype.name, array.shape) for array in example)

    def arrays(typing: Any) -> Any:
        from llvmlite import ir
        from numba.core import cgutils, types

        kinds = [types.Array(getattr(types, dtype), len(shape), "C") for dtype, shape in layouts]
        result = types.BaseTuple.from_types(kinds, group)

        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            values = []
            for field, kind, (_, shape) in zip(group._fields, kinds, layouts, strict=True):
                space = ir.ArrayType(context.get_data_type(kind.dtype), math.prod(shape))
                data = ir.GlobalVariable(builder.module, space, f"{group.__name__}.{field}")
                data.linkage, data.align, data.initializer = "linkonce_odr", 64, space(None)
                values.append(_array(context, builder, kind, data, [cgutils.intp_t(n) for n in shape]))
            return context.make_tuple(builder, result, values)

        return result(), emit

    return intrinsic(arrays)


def _array(context: Any, builder: Any, kind: Any, data: Any, shape: list[Any]) -> Any:
    array = context.make_array(kind)(context, builder)
    strides = [shape[0].type(kind.dtype.bitwidth // 8)]
    for length in shape[:0:-1]:
        strides.insert(0, builder.mul(strides[0], length))
    data = builder.bitcast(data, array.data.type)
    context.populate_array(array, data=data, shape=shape, strides=strides, itemsize=strides[-1], meminfo=None)
    return array._getvalue()
