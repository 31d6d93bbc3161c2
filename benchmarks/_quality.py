"""What the rows on size and quality share: the peers' points, the judges, and reading a curve."""

import subprocess
import sys

import numpy as np

import splatpack
from benchmarks.harness import shared

TEST_CAMERAS = "scenes/plush/test-cameras.json"

PEER_POINTS = {
    "plush": {"SOG 4,096": (3_080_964, 39.54), "SOG 16,384": (3_579_879, 42.59), "SPZ": (4_993_992, 36.09)},
    "tree": {"SOG 4,096": (3_563_413, 33.63), "SOG 16,384": (4_046_923, 35.45)},
}
"""Bytes and dB of the peers' files, by the shared `peers.py`."""


def plush_psnr(source, other):
    """By `compare`, from plush's test cameras."""
    return splatpack.compare(source, other, shared(TEST_CAMERAS)).psnr


def judged_psnr(source, decoded, cameras):
    """By the outside judge, from two PLY files and a camera file."""
    return float(
        subprocess.check_output([sys.executable, shared("tools/judge.py"), source, decoded, cameras])
    )


def bytes_at(psnr, points):
    """The size at `psnr` on a curve of (dB, bytes), infinite past its top; and the points, as facts."""
    reached, sizes = np.transpose(sorted(points))
    facts = {f"{size:,} bytes": f"{found:.2f} dB" for found, size in points}
    return np.exp(np.interp(psnr, reached, np.log(sizes), right=np.inf)), facts
