"""`compress` into SPZ, SOG and compressed PLY: size at the peers' PSNR, and time."""

from functools import partial

import splatpack
from benchmarks._quality import PEER_POINTS, bytes_at, plush_psnr
from benchmarks.harness import LARGE, PLUSH, SMALL, Figure, Race, row

_REFERENCES = {
    "spz": ("splat-transform", *PEER_POINTS["plush"]["SPZ"], 2.8),
    "sog": ("the reference SOG, palette 4,096", *PEER_POINTS["plush"]["SOG 4,096"], 1.6),
    "compressed.ply": ("splat-transform", 13_735_635, 48.47, 1.0),
}
"""The peer, its bytes and dB on plush by the shared `peers.py`, and the least ratio that is asked of us."""
_STRIDE = 1.4


def _smaller(ending, bench):
    """Sizes step from the one asked of us until two lie either side of the peer's PSNR."""
    _, size, psnr, floor = _REFERENCES[ending]
    path, points, limit = bench.folder / f"ours.{ending}", [], size / floor
    while len(points) < 6 and len({found >= psnr for found, _ in points}) < 2:
        report = splatpack.compress(bench.splats, path, size=round(limit), force=True)
        points.append((plush_psnr(bench.splats, path), report.size))
        limit *= 1 / _STRIDE if points[-1][0] >= psnr else _STRIDE
    ours, facts = bytes_at(psnr, points)
    return Figure(size / ours, "x", facts)


def _default(ending, bench):
    ours = bench.folder / f"ours.{ending}"
    return Race(bench.cli("compress", bench.ply, ours, output=ours))


for ending, (peer, _, _, floor) in _REFERENCES.items():
    row(f".{ending}: smaller than {peer} at equal PSNR", [PLUSH], {PLUSH: floor})(partial(_smaller, ending))
    row(f"compress to .{ending}: command", (SMALL, PLUSH, LARGE), ceilings={PLUSH: 20})(
        partial(_default, ending)
    )
