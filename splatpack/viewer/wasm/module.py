"""The checked-in JavaScript file that carries the WebAssembly, and the facts that its caller needs."""

from __future__ import annotations

import base64
import json
import math
from pathlib import Path

import numpy as np

from splatpack.codec.adaptive.layout import STREAMS
from splatpack.codec.adaptive.stage import table_types
from splatpack.scene import SH_COEFFICIENTS
from splatpack.viewer.wasm.entry import EXPORTS, FAULTS
from splatpack.viewer.wasm.sources import fingerprint

PATH = Path(__file__).resolve().parents[1] / "static/spk/compiled.js"


def preface() -> str:
    """All of the file but the code. It changes whenever the code has to."""
    lengths = {
        k: {name: math.prod(shape) for name, (_, shape) in table_types(k).items()} for k in SH_COEFFICIENTS
    }
    tables = [
        [name, np.dtype(dtype).str[1:], {k: lengths[k][name] for k in SH_COEFFICIENTS}]
        for name, (dtype, _) in table_types(0).items()
    ]
    rows = "".join(f"  {json.dumps(table)},\n" for table in tables)
    return f"""\
// Made by `python -m splatpack.viewer.wasm` from splatpack's Numba kernels. Do not edit.
// Fingerprint of the sources: {fingerprint(EXPORTS)}

export const STREAMS = {json.dumps(STREAMS)};

/** Each table's name, type, and length by the number of higher SH coefficients in a channel. */
export const TABLES = [
{rows}];

export const FAULTS = {json.dumps(FAULTS, indent=2)};

/** The WebAssembly module in base64, so that no bundler or host has to know about it. */
"""


def text(code: bytes) -> str:
    return f'{preface()}export const CODE = "{base64.b64encode(code).decode()}";\n'
