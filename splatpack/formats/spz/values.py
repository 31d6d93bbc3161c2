"""What SPZ's bytes stand for, with the encodings that only it uses: fixed point and three-byte rotations."""

from __future__ import annotations

import numpy as np

from splatpack.formats.spz.layout import COLOUR_RANGE
from splatpack.kernels.appearance import dequantize_alpha, dequantize_log_scales
from splatpack.kernels.checks import as_array, result_array
from splatpack.kernels.half import from_half
from splatpack.kernels.ranges import dequantize
from splatpack.kernels.rotation import unit_quaternion, unpack_rotations
from splatpack.kernels.sh_quantize import unpack_spz_sh
from splatpack.runtime.jit import helper, kernel
from splatpack.scene import Splats

FIXED_MAX = 2**23 - 1
ATTRIBUTE_OF = {
    "positions": "positions",
    "opacity": "opacities",
    "colour": "sh_dc",
    "scales": "log_scales",
    "rotations": "rotations",
    "sh": "sh_rest",
}
"""What each stream holds."""


def unpack_streams(streams: dict[str, np.ndarray], version: int, fractional_bits: int, block: Splats) -> None:
    """Decode the (n, width) bytes of each stream into `block`."""
    for name, attribute in ATTRIBUTE_OF.items():
        if (out := getattr(block, attribute)).size:
            unpack_stream(name, streams[name], version, fractional_bits, out)


def unpack_stream(name: str, codes: np.ndarray, version: int, fractional_bits: int, out: np.ndarray) -> None:
    """Decode (n, width) bytes of one stream into n rows of its attribute."""
    match name:
        case "positions" if version > 1:
            unpack_fixed(codes, fractional_bits, out)
        case "positions":
            from_half(codes.view("<u2"), out)
        case "rotations" if version > 2:
            unpack_rotations(codes.view("<u4")[:, 0], "spz", out)
        case "rotations":
            unpack_first_three(codes, out)
        case "opacity":
            dequantize_alpha(codes, out)
        case "colour":
            dequantize(codes, *COLOUR_RANGE, 8, out)
        case "scales":
            dequantize_log_scales(codes, out=out)
        case "sh":
            unpack_spz_sh(codes.reshape(len(out), -1, 3), out)


def pack_fixed(positions: np.ndarray, fractional_bits: int) -> np.ndarray:
    """(n, 9) bytes for (n, 3) positions, held to the range of 24 bits."""
    positions = as_array(positions, np.float32, "positions", 3)
    codes = np.empty((len(positions), 9), np.uint8)
    _pack_fixed(positions.reshape(-1), np.float32(2.0**fractional_bits), codes.reshape(-1))
    return codes


def unpack_fixed(codes: np.ndarray, fractional_bits: int, out: np.ndarray | None = None) -> np.ndarray:
    codes = as_array(codes, np.uint8, "codes", 9)
    positions = result_array(out, (len(codes), 3))
    _unpack_fixed(codes.reshape(-1), np.float32(2.0**-fractional_bits), positions.reshape(-1))
    return positions


def pack_first_three(rotations: np.ndarray) -> np.ndarray:
    """(n, 3) bytes of x, y and z. Each is rounded up or down, whichever way gives the nearest rotation.

    Plain rounding turns a splat by up to 13° when w is near zero, because w is rebuilt from the others.
    """
    rotations = as_array(rotations, np.float32, "rotations", 4)
    codes = np.empty((len(rotations), 3), np.uint8)
    _pack_first_three(rotations.reshape(-1), codes.reshape(-1))
    return codes


def unpack_first_three(codes: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
    codes = as_array(codes, np.uint8, "codes", 3)
    rotations = result_array(out, (len(codes), 4))
    _unpack_first_three(codes.reshape(-1), rotations.reshape(-1))
    return rotations


@kernel
def _pack_fixed(values: np.ndarray, scale: np.float32, codes: np.ndarray) -> None:
    for i in range(len(values)):
        steps = np.rint(values[i] * scale)
        steps = steps if steps > np.float32(-FIXED_MAX) else np.float32(-FIXED_MAX)
        fixed = np.int32(steps if steps < np.float32(FIXED_MAX) else np.float32(FIXED_MAX))
        codes[3 * i], codes[3 * i + 1], codes[3 * i + 2] = fixed, fixed >> 8, fixed >> 16


@kernel
def _unpack_fixed(codes: np.ndarray, step: np.float32, values: np.ndarray) -> None:
    for i in range(len(values)):
        low, middle, high = np.int32(codes[3 * i]), np.int32(codes[3 * i + 1]), np.int8(codes[3 * i + 2])
        values[i] = np.float32(np.int32(low | middle << 8 | high << 16)) * step


@helper
def _rebuild(a: int, b: int, c: int) -> tuple[np.float32, np.float32, np.float32, np.float32]:
    step, one = np.float32(1 / 127.5), np.float32(1)
    x, y, z = np.float32(a) * step - one, np.float32(b) * step - one, np.float32(c) * step - one
    rest = one - (x * x + y * y + z * z)
    return np.sqrt(rest if rest > np.float32(0) else np.float32(0)), x, y, z


@helper
def _level_below(part: np.float32) -> np.int32:
    level = np.int32(part * np.float32(127.5) + np.float32(127.5))
    return level if level < 254 else np.int32(254)


@kernel
def _pack_first_three(rotations: np.ndarray, codes: np.ndarray) -> None:
    for i in range(len(codes) // 3):
        w, x, y, z = unit_quaternion(rotations, i)
        if w < 0:
            w, x, y, z = -w, -x, -y, -z
        a, b, c = _level_below(x), _level_below(y), _level_below(z)
        best, least = 0, np.float32(np.inf)
        for ups in range(8):
            p, q, r, s = _rebuild(
                np.int32(a + (ups & 1)), np.int32(b + (ups >> 1 & 1)), np.int32(c + (ups >> 2))
            )
            error = (p - w) * (p - w) + (q - x) * (q - x) + (r - y) * (r - y) + (s - z) * (s - z)
            best, least = ups if error < least else best, error if error < least else least
        codes[3 * i] = a + (best & 1)
        codes[3 * i + 1] = b + (best >> 1 & 1)
        codes[3 * i + 2] = c + (best >> 2)


@kernel
def _unpack_first_three(codes: np.ndarray, rotations: np.ndarray) -> None:
    for i in range(len(codes) // 3):
        w, x, y, z = _rebuild(np.int32(codes[3 * i]), np.int32(codes[3 * i + 1]), np.int32(codes[3 * i + 2]))
        rotations[4 * i], rotations[4 * i + 1], rotations[4 * i + 2], rotations[4 * i + 3] = w, x, y, z
