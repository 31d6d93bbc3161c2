"""The adaptive preset: its speed, and its size beside the peers' at equal PSNR by the outside judge."""

import tempfile
from functools import cache, partial
from pathlib import Path

import splatpack
from benchmarks._quality import PEER_POINTS, TEST_CAMERAS, bytes_at, judged_psnr
from benchmarks.harness import LARGE, PLUSH, SHORT, SMALL, Call, Figure, Race, row, shared

_SIZES = (SMALL, PLUSH, LARGE)
_QUALITIES = {"plush": (35, 39, 43.5), "tree": (33, 37), "plant": (42,)}


@row("adaptive: compress, command", _SIZES, floors={LARGE: 1 / 3}, ceilings={PLUSH: 10}, memory={LARGE: 2e9})
def compress_command(bench):
    ours, theirs = bench.folder / "a.spk", bench.folder / "a.spz"
    peer = bench.splat_transform(bench.ply, theirs, output=theirs)
    return Race(bench.cli("compress", bench.ply, ours, output=ours), {"splat-transform to SPZ": peer})


@row("adaptive: compress, call", (SMALL, PLUSH), ceilings={SHORT: 60})
def compress_call(bench):
    ours = bench.folder / "a.spk"
    return Race(Call(lambda: splatpack.compress(bench.ply, ours), ours))


@row("adaptive: decompress, command", _SIZES, floors={PLUSH: 2.0, LARGE: 2.0})
def decompress_command(bench):
    spk, ply = bench.compressed(), bench.folder / "a.ply"
    return Race(bench.cli("decompress", spk, ply, output=ply), bench.spz_decoders(ply), input=spk)


@row("adaptive: read, call", _SIZES, floors={PLUSH: 2.0, LARGE: 2.0})
def read_call(bench):
    spk, peer = bench.compressed(), bench.peer_read("read_spz", bench.converted("a.spz"))
    return Race(lambda: splatpack.read(spk), {"gsply from SPZ": peer})


@cache
def _curve(name, with_cameras):
    """The judge's dB, and bytes, at each quality."""
    scenes, points = shared(f"scenes/{name}"), []
    cameras = scenes / "cameras.json" if with_cameras else None
    for quality in _QUALITIES[name]:
        with tempfile.TemporaryDirectory() as folder:
            source, spk, decoded = (Path(folder, file) for file in ("source.ply", "a.spk", "decoded.ply"))
            splatpack.convert(scenes / ("plant.splat" if name == "plant" else "scene.ply"), source)
            size = splatpack.compress(source, spk, quality=quality, cameras=cameras).size
            splatpack.decompress(spk, decoded)
            points.append((judged_psnr(source, decoded, scenes / "test-cameras.json"), size))
    return points


def _smaller(name, with_cameras, peer, bench):
    size, psnr = PEER_POINTS[name][peer]
    ours, facts = bytes_at(psnr, _curve(name, with_cameras))
    return Figure(size / ours, "x", facts)


for name, with_cameras, against_sog in (("plush", False, 3.5), ("plush", True, 4.0), ("tree", False, 1.8)):
    for peer in PEER_POINTS[name]:
        title = f"adaptive size: {name}{' with cameras' * with_cameras}, smaller than {peer}"
        floor = 2 * against_sog if peer == "SPZ" else against_sog
        row(title, (), {PLUSH: floor})(partial(_smaller, name, with_cameras, peer))


@row("adaptive size: plant", (), ceilings={PLUSH: 0.5})
def plant(bench):
    [(psnr, size)] = _curve("plant", False)
    return Figure(size / 1e6, "MB", {"dB": psnr})


@row("adaptive size: what the default costs against plush's photos", (), ceilings={PLUSH: 0.2})
def photos(bench):
    cameras, folder = shared(TEST_CAMERAS), shared("scenes/plush/photos")
    splatpack.compress(bench.ply, spk := bench.folder / "a.spk")
    return Figure(splatpack.compare(bench.ply, spk, cameras, photos=folder).photos.cost, "dB")
