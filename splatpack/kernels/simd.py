"""Explicit, portable SIMD for kernels: vectors of 16 float32 or int32 values, and masks of 16 lanes.

LLVM maps a vector to one AVX-512 register, two of AVX2 or four of NEON. Vectors come from `load` and
`broadcast`, and take `+ - * /`, comparisons (which give masks), and `& | << >>` on integers and
masks. A scalar operand is converted to the vector's type, so literals never widen to float64. Offsets
count elements of the flattened, C-contiguous array, and only NUMBA_BOUNDSCHECK=1 checks them.

Arithmetic is plain IEEE, the same on every CPU, except in `fused_kernel` and `fused_helper` functions
(`exp2` and `log2` among them), where a multiply and an add become one instruction if the CPU has it.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from splatpack.runtime.jit import helper, intrinsic, kernel

LANES = 16

fused_kernel = kernel(fastmath={"contract"})
# Numba would count references to array arguments, with atomic instructions in the caller's inner loop.
# Without that, a helper may not create or return an array.
_uncounted_helper = helper(_nrt=False)
fused_helper = helper(fastmath={"contract"}, _nrt=False)


def aligned_empty(shape: tuple[int, ...], dtype: Any = np.float32) -> np.ndarray:
    """`np.empty` that starts on a cache line, so that no row of `LANES` values straddles two."""
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    raw = np.empty(size + 64, np.uint8)
    start = -raw.ctypes.data % 64
    return raw[start : start + size].view(dtype).reshape(shape)


def aligned_zeros(shape: tuple[int, ...], dtype: Any = np.float32) -> np.ndarray:
    array = aligned_empty(shape, dtype)
    array.reshape(-1).view(np.uint8).fill(0)
    return array


def _llvm() -> Any:
    from splatpack.kernels import simd_types

    return simd_types


@intrinsic
def scratch(typing: Any, size: Any) -> Any:
    """An uninitialised, aligned float32 array on the stack. `size` is a constant."""
    v = _llvm()
    if not isinstance(size, v.types.IntegerLiteral):
        return None
    kind, count = v.types.float32[::1], size.literal_value

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        data = v.cgutils.alloca_once(builder, v.ir.FloatType(), count)
        data.align = 64
        array = context.make_array(kind)(context, builder)
        shape, strides = [v.I64(count)], [v.I64(4)]
        context.populate_array(array, data=data, shape=shape, strides=strides, itemsize=4, meminfo=None)
        return array._getvalue()

    return kind(size), emit


@intrinsic
def load(typing: Any, array: Any, offset: Any) -> Any:
    """`array.flat[offset : offset + LANES]`, of float32 or int32."""
    v = _llvm()
    kind = v.Vector(array.dtype)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer = v.address(context, builder, signature, args)
        return builder.load(builder.bitcast(pointer, kind.llvm.as_pointer()), align=4)

    return kind(array, offset), emit


@intrinsic
def store(typing: Any, array: Any, offset: Any, values: Any) -> Any:
    """Write a vector, or each of a tuple of vectors in turn, from `array.flat[offset]` on."""
    v = _llvm()

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vectors = [args[2]] if isinstance(values, v.Vector) else v.cgutils.unpack_tuple(builder, args[2])
        pointer = v.address(context, builder, signature, args, LANES * len(vectors))
        pointer = builder.bitcast(pointer, vectors[0].type.as_pointer())
        for index, vector in enumerate(vectors):
            builder.store(vector, builder.gep(pointer, [v.I64(index)]), align=4)
        return context.get_dummy_value()

    return v.types.none(array, offset, values), emit


@intrinsic
def store_first(typing: Any, array: Any, offset: Any, count: Any, vector: Any) -> Any:
    """Write a float vector's first `count` lanes, and leave the memory after them untouched."""
    v = _llvm()

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        limit = v.spread(context, builder, args[2], count, v.INTS)
        mask = builder.icmp_signed("<", v.constant(v.INTS, list(range(LANES))), limit)
        length = builder.zext(builder.ctpop(builder.bitcast(mask, v.ir.IntType(LANES))), v.I64)
        pointer = v.address(context, builder, signature, args, length)
        pointer = builder.bitcast(pointer, v.FLOATS.llvm.as_pointer())
        v.call(builder, "llvm.masked.store.v16f32.p0", v.ir.VoidType(), args[3], pointer, v.I32(4), mask)
        return context.get_dummy_value()

    return v.types.none(array, offset, count, vector), emit


@intrinsic
def prefetch(typing: Any, array: Any, offset: Any) -> Any:
    """Start to fetch the cache line of `array.flat[offset]`. Harmless past the array's end."""
    v = _llvm()

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer = builder.bitcast(v.address(context, builder, signature, args, None), v.cgutils.voidptr_t)
        v.call(builder, "llvm.prefetch.p0", v.ir.VoidType(), pointer, v.I32(0), v.I32(3), v.I32(1))
        return context.get_dummy_value()

    return v.types.none(array, offset), emit


@intrinsic
def broadcast(typing: Any, value: Any) -> Any:
    """A scalar in every lane: int32 for an integer, else float32."""
    v = _llvm()
    kind = v.INTS if isinstance(value, v.types.Integer) else v.FLOATS
    return kind(value), lambda context, builder, _, args: v.spread(context, builder, args[0], value, kind)


@intrinsic
def lane_numbers(typing: Any) -> Any:
    """The integers 0 to 15."""
    v = _llvm()
    return v.INTS(), lambda *_: v.constant(v.INTS, list(range(LANES)))


@intrinsic
def lane(typing: Any, vector: Any, index: Any) -> Any:
    """One lane's value."""
    return vector.dtype(vector, index), lambda context, builder, _, args: builder.extract_element(*args)


@intrinsic
def where(typing: Any, mask: Any, chosen: Any, otherwise: Any) -> Any:
    """`np.where`. Either choice may be a scalar."""
    v = _llvm()
    kind = v.common(chosen, otherwise)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        choices = (v.spread(context, builder, args[n], signature.args[n], kind) for n in (1, 2))
        return builder.select(args[0], *choices)

    return kind(mask, chosen, otherwise), emit


def _extreme(symbol: str, first: Any, second: Any) -> Any:
    v = _llvm()
    kind = v.common(first, second)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        a, b = (v.spread(context, builder, args[n], signature.args[n], kind) for n in (0, 1))
        compare = builder.fcmp_ordered if kind == v.FLOATS else builder.icmp_signed
        return builder.select(compare(symbol, a, b), a, b)

    return kind(first, second), emit


@intrinsic
def minimum(typing: Any, first: Any, second: Any) -> Any:
    """The lesser in each lane; `second` where either is NaN."""
    return _extreme("<", first, second)


@intrinsic
def maximum(typing: Any, first: Any, second: Any) -> Any:
    """The greater in each lane; `second` where either is NaN."""
    return _extreme(">", first, second)


def _elementwise(name: str) -> Any:
    v = _llvm()
    return v.FLOATS(v.FLOATS), lambda _, builder, __, args: v.call(builder, name, v.FLOATS.llvm, *args)


@intrinsic
def absolute(typing: Any, vector: Any) -> Any:
    return _elementwise("llvm.fabs.v16f32")


@intrinsic
def sqrt(typing: Any, vector: Any) -> Any:
    return _elementwise("llvm.sqrt.v16f32")


@intrinsic
def floor(typing: Any, vector: Any) -> Any:
    return _elementwise("llvm.floor.v16f32")


def _other_kind(instruction: str, vector: Any) -> Any:
    v = _llvm()
    kind = v.INTS if vector == v.FLOATS else v.FLOATS
    return kind(vector), lambda _, builder, __, args: getattr(builder, instruction)(args[0], kind.llvm)


@intrinsic
def to_floats(typing: Any, integers: Any) -> Any:
    return _other_kind("sitofp", integers)


@intrinsic
def to_integers(typing: Any, floats: Any) -> Any:
    """Rounded towards zero. Unspecified for NaN, and outside the range of int32."""
    return _other_kind("fptosi", floats)


@intrinsic
def reinterpret(typing: Any, vector: Any) -> Any:
    """The bits of floats as integers, or the reverse."""
    return _other_kind("bitcast", vector)


@intrinsic
def bits(typing: Any, mask: Any) -> Any:
    """A mask as an integer, lane 0 in its lowest bit."""
    v = _llvm()

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.zext(builder.bitcast(args[0], v.ir.IntType(LANES)), v.I64)

    return v.types.int64(mask), emit


@intrinsic
def pop_lowest(typing: Any, word: Any) -> Any:
    """The place of a non-zero int64's lowest set bit, and the word without that bit."""
    v = _llvm()

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        place = builder.cttz(args[0], v.cgutils.true_bit)
        rest = builder.and_(args[0], builder.sub(args[0], v.I64(1)))
        return context.make_tuple(builder, signature.return_type, [place, rest])

    return v.types.UniTuple(v.types.int64, 2)(v.types.int64), emit


@intrinsic
def transpose(typing: Any, vectors: Any) -> Any:
    """The 16 columns of a tuple of up to 16 float vectors. Missing rows count as zeros."""
    v = _llvm()

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        rows = v.cgutils.unpack_tuple(builder, args[0])
        rows += [v.constant(v.FLOATS, 0.0)] * (LANES - len(rows))
        for width in (8, 4, 2, 1):
            for n in (n for n in range(LANES) if not n & width):
                rows[n], rows[n + width] = v.exchange(builder, rows[n], rows[n + width], width)
        return context.make_tuple(builder, signature.return_type, rows)

    return v.types.UniTuple(v.FLOATS, LANES)(vectors), emit


@intrinsic
def load_rows(typing: Any, array: Any, offset: Any) -> Any:
    """The 16 float vectors from `array.flat[offset]` on, as a tuple."""
    v = _llvm()

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer = v.address(context, builder, signature, args, LANES * LANES)
        pointer = builder.bitcast(pointer, v.FLOATS.llvm.as_pointer())
        rows = [builder.load(builder.gep(pointer, [v.I64(n)]), align=4) for n in range(LANES)]
        return context.make_tuple(builder, signature.return_type, rows)

    return v.types.UniTuple(v.FLOATS, LANES)(array, offset), emit


@intrinsic
def sums(typing: Any, vectors: Any) -> Any:
    """A vector whose lane n is the sum of `vectors[n]`, for up to 16 of them. Other lanes are unspecified."""
    v = _llvm()

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        rows = v.cgutils.unpack_tuple(builder, args[0])
        for width in (1, 2, 4, 8):
            pairs = zip(rows[::2], [*rows[1::2], rows[-1]], strict=False)
            rows = [builder.fadd(*v.exchange(builder, *pair, width)) for pair in pairs]
        return rows[0]

    return v.FLOATS(vectors), emit


@_uncounted_helper
def load_first(array: Any, offset: int, count: int) -> Any:
    """`count` floats from `array.flat[offset]` on, then zeros. Reads nothing past the array's end."""
    if offset + LANES <= array.size:
        values = load(array, offset)
    else:
        tail = scratch(LANES)
        for n in range(min(count, LANES)):
            tail[n] = array.flat[offset + n]
        values = load(tail, 0)
    return where(lane_numbers() < count, values, 0.0)


@_uncounted_helper
def store_within(array: Any, offset: int, vector: Any) -> None:
    """As `store`, leaving out the lanes that would fall past the end of a flat array."""
    if offset + LANES <= len(array):
        store(array, offset, vector)
    else:
        for n in range(len(array) - offset):
            array[offset + n] = lane(vector, n)


@fused_helper
def exp2(x: Any) -> Any:
    """2 to the power x, within 3e-7 of its value, for x from -125 to 127. Unspecified outside."""
    shifted = x + 12582912.0  # Adding 1.5 * 2**23 leaves the nearest integer in the low bits.
    f = x - (shifted - 12582912.0)
    series = (((f * 1.32647272e-3 + 9.67151299e-3) * f + 5.55073358e-2) * f + 0.240222424) * f + 0.693147003
    return reinterpret(reinterpret(series * f + 1.0) + (reinterpret(shifted) << 23))


@fused_helper
def log2(x: Any) -> Any:
    """The base-2 logarithm of a positive, normal float, within 1e-6 or one part in a million."""
    exponent = (reinterpret(x) - 0x3F3504F3) >> 23  # Leaves a mantissa between √½ and √2.
    mantissa = reinterpret(reinterpret(x) - (exponent << 23))
    t = (mantissa - 1.0) / (mantissa + 1.0)
    square = t * t
    series = ((square * 0.43425594 + 0.57658454) * square + 0.96180076) * square + 2.88539007
    return series * t + to_floats(exponent)
