"""How far one image is from another: MSE, PSNR and SSIM (Wang, Bovik, Sheikh and Simoncelli 2004)."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from splatpack.errors import OptionError
from splatpack.kernels.simd import (
    LANES,
    broadcast,
    fused_kernel,
    lane,
    lane_numbers,
    load,
    load_first,
    store,
    sums,
    where,
)
from splatpack.runtime.threads import split_rows

SSIM_WINDOW = 11

_GAUSSIAN = np.exp(-0.5 * ((np.arange(SSIM_WINDOW) - SSIM_WINDOW // 2) / 1.5) ** 2)
_TAPS = (_GAUSSIAN / _GAUSSIAN.sum()).astype(np.float32)


def mse(first: ArrayLike, second: ArrayLike) -> float:
    """The mean squared difference of two arrays of one shape."""
    a, b = (image.ravel() for image in image_pair(first, second))

    def total(start: int, stop: int) -> float:
        return float(np.square(a[start:stop] - b[start:stop]).sum())

    return math.fsum(split_rows(total, len(a), 1 << 17)) / len(a)


def psnr(first: ArrayLike, second: ArrayLike, peak: float) -> float:
    """Peak signal to noise in dB, infinite for equal images. `peak` is 1 for renders and 255 for bytes."""
    return psnr_from_mse(mse(first, second), peak)


def psnr_from_mse(error: float, peak: float = 1.0) -> float:
    _check_peak(peak)
    return math.inf if error == 0 else 20 * math.log10(peak) - 10 * math.log10(error)


def ssim(first: ArrayLike, second: ArrayLike, peak: float, *, padded: bool = False) -> float:
    """Structural similarity of (h, w) or (h, w, channels) images.

    The mean over channels and over every 11 × 11 Gaussian window (σ = 1.5) that lies inside the image.
    With `padded` there is a window on every pixel, and zeros beyond the edges, as in the 3DGS evaluation.
    """
    _check_peak(peak)
    a, b = image_pair(first, second)
    if padded and a.ndim in (2, 3):
        margins = [(SSIM_WINDOW // 2,) * 2] * 2 + [(0, 0)] * (a.ndim - 2)
        a, b = np.pad(a, margins), np.pad(b, margins)
    if a.ndim not in (2, 3) or min(a.shape[:2]) < SSIM_WINDOW:
        raise OptionError(f"SSIM needs images of at least {SSIM_WINDOW} pixels a side, not shape {a.shape}")
    channels, lines = a[0, 0].size, len(a) - SSIM_WINDOW + 1
    a, b = a.reshape(len(a), -1), b.reshape(len(b), -1)

    def total(start: int, stop: int) -> float:
        blurred = np.zeros((4, a.shape[1] + LANES), np.float32)
        return _ssim_total(a, b, start, stop, channels, float(peak), blurred)

    return math.fsum(split_rows(total, lines, 64)) / (lines * (a.shape[1] - (SSIM_WINDOW - 1) * channels))


def image_pair(first: ArrayLike, second: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """Both as contiguous float32. Raises `OptionError` unless they have one shape and some pixels."""
    a, b = np.ascontiguousarray(first, np.float32), np.ascontiguousarray(second, np.float32)
    if a.shape != b.shape or not a.size:
        raise OptionError(f"images of shapes {a.shape} and {b.shape} cannot be compared")
    return a, b


def _check_peak(peak: float) -> None:
    if not 0 < peak < math.inf:
        raise OptionError(f"the peak must be a positive number, not {peak}")


@fused_kernel
def _ssim_total(a: Any, b: Any, start: int, stop: int, channels: int, peak: float, blurred: Any) -> float:
    """Works on the images' sum and difference, so that float32 keeps a small difference's precision."""
    width, stride, total = a.shape[1], blurred.shape[1], 0.0
    windows, c1, c2 = width - (SSIM_WINDOW - 1) * channels, 2 * (0.01 * peak) ** 2, 2 * (0.03 * peak) ** 2
    for line in range(start, stop):
        for x in range(0, width, LANES):
            s = d = ss = dd = broadcast(0.0)
            for tap in range(SSIM_WINDOW):
                at = (line + tap) * width + x
                first, second = load_first(a, at, width - x), load_first(b, at, width - x)
                both, gap = first + second, first - second
                s, ss = s + both * _TAPS[tap], ss + both * _TAPS[tap] * both
                d, dd = d + gap * _TAPS[tap], dd + gap * _TAPS[tap] * gap
            for plane, values in enumerate((s, d, ss, dd)):
                store(blurred, plane * stride + x, values)
        losses = broadcast(0.0)
        for x in range(0, windows, LANES):
            s = d = ss = dd = broadcast(0.0)
            for tap in range(SSIM_WINDOW):
                at = x + tap * channels
                s, d = s + load(blurred, at) * _TAPS[tap], d + load(blurred, at + stride) * _TAPS[tap]
                ss += load(blurred, at + 2 * stride) * _TAPS[tap]
                dd += load(blurred, at + 3 * stride) * _TAPS[tap]
            s, d = s * s, d * d
            ss, dd = ss - s + c2, dd - d
            similarity = (s + c1 - d) * (ss - dd) / ((s + c1 + d) * (ss + dd))
            losses += where(lane_numbers() < windows - x, 1.0 - similarity, 0.0)
        total += windows - np.float64(lane(sums((losses,)), 0))
    return total
