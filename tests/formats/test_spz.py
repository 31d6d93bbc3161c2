"""What is particular to SPZ: its bytes, containers, extensions, axes and range."""

import gzip
import io
import struct
import tracemalloc
import zlib

import numpy as np
import pytest
import zstandard
from scipy.special import expit

import splatpack
from splatpack.errors import FormatError, LimitError, OptionError
from splatpack.formats.spz.values import pack_first_three, unpack_first_three
from tests.formats.checks import (
    assert_close,
    assert_same,
    decode,
    degrees_between,
    encode,
    patched,
    worked_example,
)
from tests.interop.agreement import matched
from tests.support import covariances_of, random_splats, shared

EXAMPLE = [
    "00 10 00 00 e0 ff 00 08 00",
    "ba",
    "a6 80 59",
    "70 60 50",
    "21 85 1c c9",
    "90 70 80 98 68 ff a8 58 00",
]
EXAMPLE = [bytes.fromhex(stream) for stream in EXAMPLE]
USUAL = {"position": 2.0**-13, "scale": 1 / 32, "degrees": 0.3, "colour": 1 / 76.5, "sh": 1 / 16}
AXES_TAG = 0xADBE0003


def header(version, count=1, degree=1, flags=0, streams=0):
    return b"NGSP" + struct.pack("<IIBBBB", version, count, degree, 12, flags, streams)


def record(kind, payload):
    return struct.pack("<II", kind, len(payload)) + payload


def build(version, streams=EXAMPLE, extensions=b"", skippable=b"", frames=None):
    """A file of one splat of degree 1."""
    flags = 2 * bool(extensions)
    if version < 4:
        return gzip.compress(header(version, flags=flags) + b"".join(streams) + extensions)
    frames = frames or [zstandard.compress(stream) for stream in streams]
    frames[-1] += skippable
    table = b"".join(struct.pack("<QQ", len(a), len(b)) for a, b in zip(frames, streams, strict=True))
    start = header(4, flags=flags, streams=6) + struct.pack("<I12x", 32 + len(extensions))
    return start + extensions + table + b"".join(frames)


def test_the_worked_example_in_one_gzip_member():
    inflater = zlib.decompressobj(31)
    assert inflater.decompress(encode(worked_example(), "spz", version=3)[0]) == header(3) + b"".join(EXAMPLE)
    assert inflater.eof and not inflater.unused_data


def test_the_worked_example_in_version_4():
    data, _ = encode(worked_example(), "spz")
    assert data[:32] == header(4, streams=6) + struct.pack("<I12x", 32)
    frames = io.BytesIO(data[128:])
    for (stored, raw), stream in zip(struct.iter_unpack("<QQ", data[32:128]), EXAMPLE, strict=True):
        assert (zstandard.decompress(frames.read(stored)), raw) == (stream, len(stream))
    assert not frames.read()


@pytest.mark.parametrize("version", [1, 2, 3, 4])
def test_every_version_is_read(version):
    streams = list(EXAMPLE)
    if version < 3:
        streams[4] = bytes.fromhex("99 4d b3")
    if version < 2:
        streams[0] = np.float16([1, -2, 0.5]).tobytes()
    bounds = USUAL | {"position": 0, "scale": 0, "sh": 1 / 32, "degrees": 0.3 if version > 2 else 0.8}
    assert_close(decode(build(version, streams)), worked_example(), **bounds)


def test_three_byte_rotations_are_never_worse_than_plain_rounding():
    units = splatpack.kernels.normalize_rotations(random_splats(20_000, 0).rotations)
    three = np.rint(units[:, 1:] * np.sign(units[:, :1]) * 127.5 + 127.5) / 127.5 - 1
    plain = np.column_stack([np.sqrt((1 - (three**2).sum(axis=1)).clip(0)), three])
    ours, theirs = (
        degrees_between(unpack_first_three(pack_first_three(units)), units),
        degrees_between(plain, units),
    )
    assert (ours <= theirs + 0.05).all()
    assert ours.mean() < 0.85 * theirs.mean()


@pytest.mark.parametrize("version", [3, 4])
def test_unknown_extensions_are_skipped_and_named(version):
    extensions = record(0xADBE0002, bytes(12)) + record(AXES_TAG, bytes(4)) + record(0x12340001, b"")
    data = build(version, extensions=extensions, skippable=record(0x184D2A53, b"georeference"))
    assert_same(decode(data), decode(build(version)))
    assert "0xADBE0002, 0x12340001" in splatpack.info(io.BytesIO(data)).notes[0]


def half_turned(scene):
    signs = np.where(np.isin(np.arange(24), [0, 1, 3, 6, 8, 10, 11, 13, 15, 17, 20, 22]), -1, 1)
    w, x, y, z = scene.rotations.T
    return scene.replace(
        positions=scene.positions * [1, -1, -1],
        rotations=np.column_stack([w, x, -y, -z]),
        sh_rest=scene.sh_rest * signs[: scene.sh_rest.shape[2]],
    )


def assert_same_look(first, second, tolerance):
    """A turn may give any of the rotations that describe one ellipsoid."""
    assert np.allclose(first.positions, second.positions, atol=2.0**-12)
    assert np.allclose(first.sh_rest, second.sh_rest, atol=tolerance / 10)
    gaps = np.abs(covariances_of(first) - covariances_of(second)).max(axis=(1, 2))
    assert (gaps <= tolerance * np.exp(2 * second.log_scales.max(axis=1))).all()


@pytest.mark.parametrize("version", [3, 4])
def test_rub_is_a_half_turn_by_tag_or_on_request(version):
    turned = half_turned(decode(build(version)))
    assert_same_look(decode(build(version, extensions=record(AXES_TAG, b"\4\0\0\0"))), turned, 1e-5)
    assert_same_look(decode(build(version), axes="rub"), turned, 1e-5)
    scene = random_splats(50, 4)
    data, _ = encode(scene, "spz", version=version, axes="RUB", order="keep", sh_bits=8)
    assert_same_look(decode(data, axes="RDF"), half_turned(scene), 0.08)


@pytest.mark.parametrize("axes", ["RDF", "LUF", "LDB", "RFU", "LBD"])
def test_tagged_axes_are_turned_back(axes):
    scene = random_splats(50, 2)
    assert_same_look(decode(encode(scene, "spz", axes=axes, order="keep", sh_bits=8)[0]), scene, 0.12)


def test_only_the_leaves_of_a_level_of_detail_tree_are_read():
    streams = [stream * 3 for stream in EXAMPLE]
    streams[1] = bytes([255, 51, 200])
    tree = np.uint16([2, 0, 0]).tobytes() + np.uint32([1, 0, 0]).tobytes()
    scene = decode(gzip.compress(header(3, 3, flags=0x80) + b"".join(streams) + tree))
    assert np.allclose(expit(scene.opacities), [0.4, 1])


def test_gzip_streams_too_large_for_memory_wait_in_scratch_files(monkeypatch):
    data, _ = encode(random_splats(20_000, 1), "spz", version=3)
    expected = decode(data)
    monkeypatch.setattr("splatpack.formats.spz.container._SPOOL_IN_MEMORY", 1000)
    assert_same(decode(data), expected)


@pytest.mark.parametrize(("bits", "steps"), [(8, (1, 1)), ((6, 3), (4, 32)), (1, (128, 128))])
def test_sh_bits(bits, steps):
    scene = random_splats(300)
    decoded = decode(encode(scene, "spz", sh_bits=bits, order="keep")[0])
    for bands, step in zip((slice(3), slice(3, None)), steps, strict=True):
        assert not (decoded.sh_rest[..., bands] * 128 % step).any()
        assert np.abs(decoded.sh_rest - scene.sh_rest)[..., bands].max() <= step / 256


@pytest.mark.parametrize("version", [3, 4])
def test_order_and_effort_change_the_size_and_no_value(version):
    scene = splatpack.demo_scene(5000)[np.random.default_rng(0).permutation(5000)]
    settings = [{"order": "keep"}, {"order": "morton"}, {"order": "morton", "effort": 9}, {}]
    files = [encode(scene, "spz", version=version, **options)[0] for options in settings]
    assert len(files[0]) > len(files[1]) > len(files[2]) and len(files[0]) > len(files[3])
    tables = [np.hstack([array.reshape(5000, -1) for array in decode(data).arrays]) for data in files]
    assert all(sorted(map(bytes, table)) == sorted(map(bytes, tables[0])) for table in tables)


@pytest.mark.parametrize(("size", "bits"), [(1, 12), (3000, 11), (0.01, 17)])
def test_the_position_step_suits_the_scene(size, bits):
    scene = random_splats(300, 0)
    scene = scene.replace(positions=scene.positions * size, log_scales=scene.log_scales + np.log(size))
    data, _ = encode(scene, "spz", order="keep")
    assert data[13] == bits
    assert np.abs(decode(data).positions - scene.positions).max() <= 2.0 ** -(bits + 1)
    with pytest.raises(LimitError, match="`recentre`"):
        encode(scene.replace(positions=scene.positions + 3000), "spz", fractional_bits=12)


@pytest.mark.parametrize(
    "options",
    [
        {"version": 1},
        {"sh_bits": 9},
        {"sh_bits": (5, 4, 3)},
        {"axes": "LFD"},
        {"axes": ""},
        {"fractional_bits": 24},
        {"version": 3, "effort": 10},
        {"order": "best"},
    ],
)
def test_bad_options_are_refused(options):
    with pytest.raises(OptionError):
        encode(worked_example(), "spz", **options)


def zstd_bomb():
    return build(4, frames=[*map(zstandard.compress, EXAMPLE[:5]), zstandard.compress(bytes(1 << 26))])


REFUSED = {
    "version 5": lambda: patched(build(4), 4, b"\5"),
    "impossible splat count": lambda: patched(build(4), 8, b"\xff" * 4),
    "promises 1,000,000,000 splats": lambda: gzip.compress(header(3, 10**9) + bytes(1 << 20)),
    "after its splats.*bomb": lambda: gzip.compress(header(3) + bytes(1 << 26), 1),
    "more data than.*bomb": zstd_bomb,
    "do not fit 2 splats": lambda: patched(build(4), 8, b"\2"),
    "impossible offset": lambda: patched(build(4), 16, b"\1"),
    "cut short in its extension": lambda: build(3, extensions=record(7, bytes(9))[:-1]),
    "unknown axes 17": lambda: build(4, extensions=record(AXES_TAG, b"\x11\0\0\0")),
    "damaged compressed data": lambda: build(3)[:-8] + bytes(8),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_bad_files_are_refused_in_little_memory(cause):
    data = REFUSED[cause]()
    decode(build(4))
    tracemalloc.start()
    try:
        with pytest.raises(FormatError, match=cause):
            decode(data)
        assert tracemalloc.get_traced_memory()[1] < 20e6
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("name", ["raw", "v2", "v3", "v4"])
def test_minimal_samples(name):
    scene = splatpack.read(shared(f"samples/st-minimal-{name}.spz"))
    depth = 1 if name in ("v3", "v4") else -1
    assert sorted(scene.positions.tolist()) == sorted([x, 0, z] for x in (-1, 0) for z in (0, depth))
    assert np.allclose(np.linalg.norm(scene.rotations, axis=1), 1, atol=0.01)


def test_a_sample_in_rub_matches_its_ply():
    source = splatpack.read(shared("samples/metalsplatter-3pts.ply"))
    scene = splatpack.read(shared("samples/metalsplatter-3pts.spz"))
    assert_close(matched(half_turned(scene), source), source, **USUAL | {"sh": 0.067})


def test_a_real_version_2_sample_is_written_back_unchanged():
    scene = splatpack.read(shared("samples/leica-sofort-top8192.spz"))
    assert (len(scene), scene.sh_degree, scene.meta.mode) == (8192, 3, "antialiased")
    again = decode(encode(scene, "spz", version=2, sh_bits=8, fractional_bits=12, order="keep")[0])
    assert_close(again, scene, position=0, scale=0, degrees=1, colour=0, sh=0, alpha=0)


@pytest.mark.parametrize("version", [3, 4])
def test_version_4_names_the_readers_that_need_3(version):
    notes = encode(random_splats(5, 0), "spz", version=version)[1]
    assert ("CesiumJS" in notes and "--spz-version 3" in notes) == (version == 4)
