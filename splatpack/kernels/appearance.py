"""One byte for a log scale, an opacity or a colour channel. NaN gives the byte 0."""

from __future__ import annotations

import numpy as np

from splatpack.kernels.ranges import dequantize, look_up, quantize

LOG_SCALE_RANGE = (-10.0, 5.9375)
"""SPZ's range, in steps of 1/16."""

COLOUR_RANGE = (-(np.pi**0.5), np.pi**0.5)
"""The `sh_dc` of black and of white: SH band 0 is the constant 1 / (2√π), added to 0.5."""

OPAQUE_LOGIT = 20.0
"""Stands for alpha 1, and negated for alpha 0: exact to float32, but finite, which other tools need."""


def sigmoid(logits: np.ndarray) -> np.ndarray:
    """Alpha in float32."""
    with np.errstate(over="ignore"):
        return 1 / (1 + np.exp(-np.asarray(logits, np.float32)))


def logit(alpha: np.ndarray) -> np.ndarray:
    """The logit of alpha clamped to 0..1, in float64. It is infinite at both ends."""
    alpha = np.clip(np.asarray(alpha, np.float64), 0, 1)
    with np.errstate(divide="ignore"):
        return np.log(alpha) - np.log1p(-alpha)


ALPHA_LOGITS = logit(np.arange(256) / 255).clip(-OPAQUE_LOGIT, OPAQUE_LOGIT).astype(np.float32)
"""The opacity that each alpha byte stands for."""


def quantize_alpha(opacities: np.ndarray) -> np.ndarray:
    """Bytes of `255 * sigmoid(opacities)`. Alpha moves by at most 1/510."""
    return quantize(sigmoid(opacities), 0.0, 1.0, 8)


def dequantize_alpha(codes: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
    """The logits of alpha bytes, with ±`OPAQUE_LOGIT` at the ends."""
    out = np.empty(np.shape(codes), np.float32) if out is None else out
    return look_up(np.reshape(codes, (-1, 1)), ALPHA_LOGITS, out=out)


def quantize_logits(opacities: np.ndarray, limit: float = 8.0) -> np.ndarray:
    """Bytes evenly spaced in the logit, within ±`limit`: finer than alpha bytes for the faintest splats."""
    return quantize(opacities, -limit, limit, 8)


def dequantize_logits(codes: np.ndarray, limit: float = 8.0, out: np.ndarray | None = None) -> np.ndarray:
    return dequantize(codes, -limit, limit, 8, out)


def quantize_colours(sh_dc: np.ndarray) -> np.ndarray:
    """sRGB bytes of the base colour, clamped to 0..1. A colour in range moves by at most 1/510."""
    return quantize(sh_dc, *COLOUR_RANGE, 8)


def dequantize_colours(codes: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
    """The `sh_dc` of colour bytes."""
    return dequantize(codes, *COLOUR_RANGE, 8, out)


def quantize_log_scales(log_scales: np.ndarray, span: tuple[float, float] = LOG_SCALE_RANGE) -> np.ndarray:
    """Bytes evenly spaced over `span`. With the default, a size in range changes by at most 3.2%."""
    return quantize(log_scales, *span, 8)


def dequantize_log_scales(
    codes: np.ndarray, span: tuple[float, float] = LOG_SCALE_RANGE, out: np.ndarray | None = None
) -> np.ndarray:
    return dequantize(codes, *span, 8, out)
