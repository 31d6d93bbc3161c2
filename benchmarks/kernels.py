"""The public kernels against the fastest plain NumPy that gives the same result."""

import numpy as np
import zstandard

from benchmarks.harness import LARGE, SHORT, Race, row
from splatpack import kernels

_FIVEFOLD = {LARGE: 5.0, SHORT: 1.5}
_SPREAD = (
    (32, 0x001F00000000FFFF),
    (16, 0x001F0000FF0000FF),
    (8, 0x100F00F00F00F00F),
    (4, 0x10C30C30C30C30C3),
    (2, 0x1249249249249249),
)


def _into_memory(shape, dtype):
    """An array whose pages exist already, so that neither side is timed on the system's zeroing them."""
    return np.ones(shape, dtype)


@row("half: from float32", floors={LARGE: 5.0})
def to_half(bench):
    values = bench.splats.sh_rest
    out = _into_memory(values.shape, np.uint16)
    baseline = {"NumPy": lambda: np.copyto(out.view(np.float16), values)}
    return Race(lambda: kernels.to_half(values, out), baseline, values.size, "values")


@row("half: to float32", floors={LARGE: 2.0})
def from_half(bench):
    bits = kernels.to_half(bench.splats.sh_rest)
    out = _into_memory(bits.shape, np.float32)
    baseline = {"NumPy": lambda: np.copyto(out, bits.view(np.float16))}
    return Race(lambda: kernels.from_half(bits, out), baseline, bits.size, "values")


def _numpy_morton(positions):
    axes = np.ascontiguousarray(positions.T)
    low = axes.min(axis=1, keepdims=True)
    axes -= low
    axes *= (2**21 - 1) / axes.max()
    cells = axes.astype(np.uint64)
    for shift, mask in _SPREAD:
        cells |= cells << shift
        cells &= mask
    return cells[0] | cells[1] << 1 | cells[2] << 2


@row("morton: code", floors=_FIVEFOLD)
def morton_code(bench):
    positions = bench.splats.positions
    baseline = {"NumPy": lambda: _numpy_morton(positions)}
    return Race(lambda: kernels.MortonGrid.fit(positions).keys(positions), baseline)


@row("morton: sort", floors={LARGE: 2.0})
def sort(bench):
    keys = _numpy_morton(bench.splats.positions)
    baselines = {"NumPy stable": lambda: keys.argsort(kind="stable"), "NumPy unstable": keys.argsort}
    return Race(lambda: kernels.radix_argsort(keys), baselines)


@row("morton: code and sort", floors={LARGE: 5.0, SHORT: 1.0})
def morton_order(bench):
    positions = bench.splats.positions
    baseline = {"NumPy unstable": lambda: _numpy_morton(positions).argsort()}
    return Race(lambda: kernels.morton_order(positions), baseline)


def _numpy_chunks(positions):
    chunks = np.ascontiguousarray(positions.reshape(-1, 256, 3).transpose(0, 2, 1))
    low, high = chunks.min(axis=2, keepdims=True), chunks.max(axis=2, keepdims=True)
    chunks -= low
    chunks *= np.float32([[2047], [1023], [2047]]) / np.maximum(high - low, 1e-30)
    fields = np.rint(chunks, out=chunks).astype(np.uint32)
    return fields[:, 0] << 21 | fields[:, 1] << 11 | fields[:, 2], low, high


@row("chunks: pack 11-10-11", floors=_FIVEFOLD)
def chunks(bench):
    positions = bench.splats.positions[: bench.count // 256 * 256]
    return Race(lambda: kernels.pack_chunks(positions), {"NumPy": lambda: _numpy_chunks(positions)})


def _numpy_smallest_three(rotations):
    index = np.abs(rotations).argmax(axis=1)
    largest = rotations.reshape(-1)[index + 4 * np.arange(len(index))]
    scale = np.copysign(np.float32(1023 / 2**0.5), largest) / np.sqrt(np.einsum("ij,ij->i", *[rotations] * 2))
    words = index.astype(np.uint32)
    for slot in range(3):
        part = np.where(index > slot, rotations[:, slot], rotations[:, slot + 1])
        words = words << 10 | (part * scale + 512).astype(np.uint32)
    return words


@row("rotations: pack smallest three", floors=_FIVEFOLD)
def rotations(bench):
    values = bench.splats.rotations
    return Race(lambda: kernels.pack_rotations(values), {"NumPy": lambda: _numpy_smallest_three(values)})


@row("ranges: SH to bytes", floors={LARGE: 3.0, SHORT: 1.2})
def sh_bytes(bench):
    values = bench.splats.sh_rest
    baseline = {"NumPy": lambda: (values * 128 + 128.5).clip(0, 255).astype(np.uint8)}
    return Race(lambda: kernels.quantize_sh(values), baseline, values.size, "values")


@row("rows: gather SH", floors={LARGE: 1.5})
def gather(bench):
    values, order = bench.splats.sh_rest, np.random.default_rng(0).permutation(bench.count)
    return Race(lambda: kernels.take_rows(values, order), {"NumPy": lambda: values.take(order, axis=0)})


def _rounded_sh(bench):
    values = np.rint(bench.splats.sh_rest.reshape(bench.count, -1) * 50).clip(-127, 127).astype(np.int8)
    return values, np.arange(values.shape[1])


@row("rANS: encode SH")
def rans_encode(bench):
    values, columns = _rounded_sh(bench)
    baseline = {"zstd 3": lambda: zstandard.compress(values.tobytes(), 3)}
    return Race(lambda: kernels.rans_encode(values, columns), baseline, values.size, "values")


@row("rANS: decode SH")
def rans_decode(bench):
    values, columns = _rounded_sh(bench)
    ours, theirs = kernels.rans_encode(values, columns), zstandard.compress(values.tobytes(), 3)
    baseline = {"zstd 3": lambda: zstandard.decompress(theirs)}
    return Race(lambda: kernels.rans_decode(ours, columns), baseline, values.size, "values")


@row("rANS: estimate the rate")
def estimate_rate(bench):
    values, columns = _rounded_sh(bench)
    baseline = {"rans_encode": lambda: kernels.rans_encode(values, columns)}
    return Race(lambda: kernels.estimate_rate(values, columns), baseline, values.size, "values")
