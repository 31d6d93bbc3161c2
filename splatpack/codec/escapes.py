"""Values that a quantiser cannot hold, such as -inf or a far outlier, kept exactly beside its codes."""

from __future__ import annotations

import numpy as np

from splatpack.codec.columns import expect


def escape_columns(values: np.ndarray, escaped: np.ndarray) -> dict[str, np.ndarray]:
    """The columns that hold `values` wherever the mask `escaped`, of the same shape, is set."""
    places = np.flatnonzero(escaped)
    gaps = np.diff(places, prepend=0).astype(np.uint32)
    return {"escape_gaps": gaps, "escape_values": values.reshape(-1)[places]}


def restore_escapes(values: np.ndarray, columns: dict[str, np.ndarray]) -> np.ndarray:
    """Put the escaped values into a contiguous array of decoded ones, and return it."""
    gaps = expect(columns, "escape_gaps", np.uint32, None)
    exact = expect(columns, "escape_values", np.float32, len(gaps))
    if len(gaps):
        values.reshape(-1)[np.cumsum(gaps, dtype=np.int64)] = exact
    return values
