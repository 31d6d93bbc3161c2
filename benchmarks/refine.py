"""`compress --refine`: its size beside the peers' and beside no refinement, and its time."""

from functools import partial

import splatpack
from benchmarks._quality import PEER_POINTS, bytes_at
from benchmarks.harness import PLUSH, SMALL, Figure, Race, row

_PEERS = {
    "spk": ("the reference SOG, palette 4,096", *PEER_POINTS["plush"]["SOG 4,096"], 4.5),
    "spz": ("splat-transform", *PEER_POINTS["plush"]["SPZ"], 4.5),
    "sog": ("the reference SOG, palette 4,096", *PEER_POINTS["plush"]["SOG 4,096"], 2.5),
}
"""The peer, its bytes and dB on plush by the shared `peers.py`, and the least ratio that is asked of us."""
_STRIDE_DB = 2.0


def _point(bench, name, ending, with_cameras, **options):
    """The dB on the test cameras, and the bytes."""
    folder, path = bench.shared(f"scenes/{name}"), bench.folder / f"ours.{ending}"
    cameras = folder / "cameras.json" if with_cameras else None
    size = splatpack.compress(folder / "scene.ply", path, cameras=cameras, force=True, **options).size
    return splatpack.compare(folder / "scene.ply", path, folder / "test-cameras.json").psnr, size


def _bytes_at(psnr, point):
    """Between two qualities that lie either side of `psnr`. Also gives the points, as facts."""
    points, quality = [], psnr
    while len(points) < 5 and len({found >= psnr for found, _ in points}) < 2:
        points.append(point(quality=quality))
        quality += -_STRIDE_DB if points[-1][0] >= psnr else _STRIDE_DB
    return bytes_at(psnr, points)


def _beside_peer(ending, bench):
    _, size, psnr, _ = _PEERS[ending]
    ours, facts = _bytes_at(psnr, partial(_point, bench, "plush", ending, True, refine=True))
    return Figure(size / ours, "x", facts)


def _beside_unrefined(name, with_cameras, bench):
    point = partial(_point, bench, name, "spk", with_cameras)
    psnr, size = point(refine=True)
    plain, facts = _bytes_at(psnr, point)
    return Figure(
        100 * (1 - size / plain), "% smaller", {f"refined, {size:,} bytes": f"{psnr:.2f} dB", **facts}
    )


for ending, (peer, _, _, floor) in _PEERS.items():
    row(f"refine size: .{ending} with cameras, smaller than {peer}", (), {PLUSH: floor})(
        partial(_beside_peer, ending)
    )
for name, with_cameras, floor in (("plush", False, 20), ("tree", True, 25)):
    title = f"refine size: {name}{' with cameras' * with_cameras}, beside no refinement"
    row(title, (), {PLUSH: floor})(partial(_beside_unrefined, name, with_cameras))


@row("refine: compress, command", (SMALL,), ceilings={PLUSH: 40})
def command(bench):
    output = bench.folder / "ours.spk"
    return Race(bench.cli("compress", bench.ply, output, "--refine", output=output))
