"""The fixed presets of `.spk`: `lossless` against zstd, and `chunked` against the peers' SPZ."""

import zstandard

import splatpack
from benchmarks._quality import TEST_CAMERAS, judged_psnr
from benchmarks.harness import LARGE, PLUSH, SHORT, SMALL, Call, Command, Figure, Race, row

_SIZES = (SMALL, PLUSH, LARGE)


def _zstd(source, target, level):
    with source.open("rb") as input, target.open("wb") as output:
        zstandard.ZstdCompressor(level, threads=-1).copy_stream(input, output)


@row("spk lossless: convert, call", _SIZES, floors={LARGE: 1.0, SHORT: 1.0})
def lossless_call(bench):
    ours, theirs = bench.folder / "a.spk", bench.folder / "a.zst"
    zstd = Call(lambda: _zstd(bench.ply, theirs, 3), theirs)
    return Race(Call(lambda: splatpack.convert(bench.ply, ours), ours), {"zstd -3 on all cores": zstd})


@row("spk lossless: convert, command", _SIZES, floors={LARGE: 1.0})
def lossless_command(bench):
    ours, theirs = bench.folder / "a.spk", bench.folder / "a.zst"
    zstd = Command(["zstd", "-3", "-T0", "-q", bench.ply, "-o", theirs], theirs)
    return Race(bench.cli("convert", bench.ply, ours, output=ours), {"zstd -3 -T0": zstd}, input=bench.ply)


@row("spk lossless: size against zstd -19", (SMALL,), floors={PLUSH: 1.0})
def lossless_size(bench):
    """Not on the large scene, for which zstd -19 takes several minutes."""
    _zstd(bench.ply, theirs := bench.folder / "a.zst", 19)
    sizes = {"bytes": bench.converted("a.spk").stat().st_size, "zstd -19": theirs.stat().st_size}
    return Figure(sizes["zstd -19"] / sizes["bytes"], "x smaller", sizes)


@row("spk chunked: compress, call", _SIZES, floors={SHORT: 0.03})
def chunked_call(bench):
    ours, theirs = bench.folder / "a.spk", bench.folder / "a.zst"
    zstd = Call(lambda: _zstd(bench.ply, theirs, 3), theirs)
    compress = Call(lambda: splatpack.compress(bench.ply, ours, preset="chunked"), ours)
    return Race(compress, {"zstd -3 on all cores": zstd})


@row("spk chunked: compress, command", _SIZES, floors={LARGE: 2.0})
def chunked_command(bench):
    ours, theirs = bench.folder / "a.spk", bench.folder / "a.spz"
    compress = bench.cli("compress", bench.ply, ours, "--preset", "chunked", output=ours)
    peer = bench.splat_transform(bench.ply, theirs, output=theirs)
    return Race(compress, {"splat-transform to SPZ": peer}, input=bench.ply)


@row("spk chunked: decompress, command", _SIZES, floors={LARGE: 2.0})
def decompress_command(bench):
    spk, ply = bench.converted("a.spk", preset="chunked"), bench.folder / "a.ply"
    return Race(bench.cli("decompress", spk, ply, output=ply), bench.spz_decoders(ply), input=spk)


@row("spk: verify, command", _SIZES)
def verify_command(bench):
    return Race(bench.cli("verify", spk := bench.converted("a.spk")), input=spk)


@row("spk chunked: size", (), ceilings={PLUSH: 3.9})
def chunked_size(bench):
    return Figure(splatpack.compress(bench.ply, bench.folder / "a.spk", preset="chunked").size / 1e6, "MB")


@row("spk chunked: PSNR by the outside judge", (), floors={PLUSH: 39.0})
def chunked_quality(bench):
    cameras = bench.shared(TEST_CAMERAS)
    splatpack.compress(bench.ply, spk := bench.folder / "a.spk", preset="chunked")
    splatpack.decompress(spk, decoded := bench.folder / "a.ply")
    return Figure(judged_psnr(bench.ply, decoded, cameras), "dB")
