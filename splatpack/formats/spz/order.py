"""Orders of splats under which a fast compressor finds long repeats in SPZ's streams.

Sorting by position repeats the high bytes of the positions. Sorting by SH repeats the start of each splat's
SH, which gains more wherever those bytes take few values, as they do at the usual 4 and 5 bits.
"""

from __future__ import annotations

import numpy as np

from splatpack.kernels.morton import interleave
from splatpack.runtime.jit import helper, kernel

_LEVELS = np.arange(256) >> 3
_CODE_BITS = np.select([_LEVELS == 16, np.isin(_LEVELS, (14, 15, 17, 18))], [1, 4], 7).astype(np.uint64)
_CODES = np.select([_CODE_BITS == 1, _CODE_BITS == 4], [0, 8 + _LEVELS - 14 - (_LEVELS > 16)], 96 + _LEVELS)
_CODES = _CODES.astype(np.uint64)
"""A prefix code for an SH byte's top five bits, short near zero, so that a key covers many bytes."""


def prefixes_repeat(sample: np.ndarray) -> bool:
    """Whether enough of a sample's (n, w) SH bytes start alike for an order by SH to pay."""
    if not sample.size:
        return False
    prefixes = np.sort(sample[:, :8].copy().view(np.uint64)[:, 0])
    return bool(np.count_nonzero(prefixes[1:] == prefixes[:-1]) > len(sample) / 20)


def sort_keys(fixed: np.ndarray, sh: np.ndarray | None) -> np.ndarray:
    """Keys by position, from (n, 9) fixed-point bytes. With (n, w) SH bytes, only for splats without SH."""
    keys = np.empty(len(fixed), np.uint64)
    _position_keys(fixed.reshape(-1), keys)
    if sh is not None:
        _sh_keys(sh, _CODES, _CODE_BITS, keys)
    return keys


@helper
def _cell(fixed: np.ndarray, at: int) -> int:
    return fixed[at + 1] | (fixed[at + 2] ^ 0x80) << 8


@kernel
def _position_keys(fixed: np.ndarray, keys: np.ndarray) -> None:
    """Morton order of the two high bytes of each axis, then the first byte of the record."""
    for i in range(len(keys)):
        code = interleave(_cell(fixed, 9 * i), _cell(fixed, 9 * i + 3), _cell(fixed, 9 * i + 6))
        keys[i] = code << np.uint64(8) | np.uint64(fixed[9 * i])


@kernel
def _sh_keys(sh: np.ndarray, codes: np.ndarray, code_bits: np.ndarray, keys: np.ndarray) -> None:
    for i in range(len(keys)):
        key, free = np.uint64(0), np.uint64(63)
        for j in range(sh.shape[1]):
            free -= code_bits[sh[i, j]]
            key |= codes[sh[i, j]] << free
            if free < np.uint64(7):
                break
        keys[i] = key | np.uint64(1) << np.uint64(63) if key else keys[i]
