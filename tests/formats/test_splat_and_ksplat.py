"""What is particular to .splat and .ksplat."""

import struct

import numpy as np
import pytest
from scipy.special import expit

import splatpack
from splatpack.errors import FormatError, LimitError, OptionError
from splatpack.scene import SH_C0, Splats
from splatpack.source import PART_ROWS
from tests.formats.checks import assert_close, decode, encode, patched, worked_example
from tests.interop.agreement import matched
from tests.support import random_splats, shared

FLOORED = {"colour": 1 / 255 / SH_C0, "alpha": 1 / 255}
"""Other writers round their bytes down."""


def test_the_worked_example_as_a_splat_record():
    data, _ = encode(worked_example(), "splat")
    assert np.allclose(struct.unpack("<6f", data[:24]), [1, -2, 0.5, *np.exp([-3, -4, -5])], rtol=1e-6)
    assert data[24:] == bytes.fromhex("c7 80 38 ba e6 9a 4d b3")


def test_splats_are_written_by_falling_volume_times_opacity():
    scene = decode(encode(random_splats(40_000, 0), "splat")[0], "splat")
    importance = np.exp(scene.log_scales.sum(axis=1)) * expit(scene.opacities).round(7)
    assert (importance[1:] <= importance[:-1] * 1.0001).all()


@pytest.mark.parametrize("rotation", ["ff 80 80 80", "80 80 80 80"])
def test_the_identity_and_a_zero_scale(rotation):
    scene = decode(struct.pack("<6f4B", 0, 0, 0, 1, 1, 0, 0, 0, 0, 255) + bytes.fromhex(rotation), "splat")
    assert scene.rotations.tolist() == [[1, 0, 0, 0]]
    assert scene.log_scales.tolist() == [[0, 0, -np.inf]]


@pytest.mark.parametrize(
    "data",
    [
        np.random.default_rng(0).bytes(3200),
        b"This is a note, and not a scene." * 9,
        b"\xff" * 320,
        bytes(320),
        patched(struct.pack("<6f8B", *[1] * 6, *[192] * 8) * (PART_ROWS + 9), 32 * PART_ROWS + 15, b"\xbf"),
    ],
    ids=["noise", "text", "NaN", "zeros", "a late negative scale"],
)
def test_other_files_named_splat_are_refused(data, tmp_path):
    (tmp_path / "a.splat").write_bytes(data)
    with pytest.raises(FormatError, match=r"not a \.splat file"):
        splatpack.read(tmp_path / "a.splat")


def test_a_splat_sample_matches_its_ply():
    source = splatpack.read(shared("samples/metalsplatter-3pts.ply"))
    source = source.replace(sh_dc=source.sh_dc.clip(-0.5 / SH_C0, 0.5 / SH_C0))
    scene = matched(splatpack.read(shared("samples/metalsplatter-3pts.splat")), source)
    assert_close(scene, source, position=0, scale=1e-6, degrees=1.8, sh=0, **FLOORED)


def test_a_real_splat_scene_is_written_back_unchanged():
    scene = splatpack.read(shared("scenes/plant/plant.splat"))[::20]
    again = matched(decode(encode(scene, "splat")[0], "splat"), scene)
    assert_close(again, scene, position=0, scale=0, degrees=1.8, colour=0, sh=0, alpha=0)


def band_major(scene):
    bands = [scene.sh_rest[:, :, start:stop] for start, stop in ((0, 3), (3, 8), (8, 15))]
    return np.hstack([band.reshape(len(scene), -1) for band in bands])


def section(scene, level, capacity=4, spare=0):
    """Header and body. Whole buckets come first, then one of two splats and one of the rest."""
    count, number = len(scene), "<f2" if level else "<f4"
    full = (count - 3) // capacity
    partial = [2, count - 2 - full * capacity]
    centres = np.random.default_rng(count).uniform(-1, 1, (full + 2, 3)).astype("<f4")
    offsets = scene.positions - centres.repeat([capacity] * full + partial, axis=0)
    rgba = np.column_stack([0.5 + SH_C0 * scene.sh_dc, expit(scene.opacities)])
    fields = [
        np.rint(offsets * 32767 / 2.5 + 32767).astype("<u2") if level else scene.positions,
        np.exp(scene.log_scales).astype(number),
        (scene.rotations / np.linalg.norm(scene.rotations, axis=1, keepdims=True)).astype(number),
        (rgba * 255).astype("u1"),
        ((band_major(scene) + 1.5) / 3 * 255).astype("u1")
        if level == 2
        else band_major(scene).astype(number),
    ]
    records = np.hstack([np.ascontiguousarray(field).view("u1") for field in fields])
    buckets = (capacity, full + 2, 5.0, 12, 0, 0, full, 2) if level else (0,) * 8
    head = struct.pack("<4IfH2x4IH", count, count + spare, *buckets, scene.sh_degree).ljust(1024, b"\0")
    tables = np.uint32(partial).tobytes() + centres.tobytes() if level else b""
    return head, tables + records.tobytes() + bytes(spare * records.shape[1])


def ksplat(level, sections):
    """Leaves at zero the counts that readers must not rely on, and the SH range, which then is ±1.5."""
    heads, bodies = zip(*sections, strict=True)
    return struct.pack("<BB2x4IH", 0, 1, len(heads), 0, 0, 0, level).ljust(4096, b"\0") + b"".join(
        heads + bodies
    )


@pytest.mark.parametrize("level", [0, 1, 2])
def test_several_sections_with_part_filled_buckets_and_mixed_degrees(level):
    scenes = [
        random_splats(count, degree, count)
        for count, degree in ((23, 1), (PART_ROWS + 50, 0), (9, 3), (3, 2))
    ]
    sections = [section(scene, level, capacity=7, spare=spare) for spare, scene in enumerate(scenes)]
    padded = [each.replace(sh_rest=splatpack.kernels.change_sh_degree(each.sh_rest, 3)) for each in scenes]
    decoded = decode(ksplat(level, sections))
    assert decoded.sh_degree == 3
    bounds = {"position": 4e-5, "scale": 5e-4, "degrees": 0.06, "sh": 3 / 255 if level == 2 else 2.5e-4}
    assert_close(decoded, Splats.concatenate(padded), **bounds, **FLOORED)


@pytest.mark.parametrize(
    ("offset", "value", "cause"),
    [
        (4, 10**9, "1,000,000,000 sections"),
        (20, 3, "not a .ksplat"),
        (4096, 24, "impossible SH degree or splat count"),
        (4096 + 4, 4 * 10**9, "cut short"),
        (4096 + 32, 10**9, "impossible buckets"),
        (4096 + 16, 0, "impossible buckets"),
        (5120, 0, "buckets for 21 of a section's 23"),
    ],
)
def test_counts_that_disagree_are_refused(offset, value, cause):
    data = ksplat(1, [section(random_splats(23, 1), 1)])
    with pytest.raises(FormatError, match=cause):
        decode(patched(data, offset, struct.pack("<I", value)))


@pytest.mark.parametrize("level", [1, 2])
def test_what_is_written_suits_the_strictest_readers(level):
    scene = random_splats(9000, 2)
    scene.positions[:500] *= 30
    data, _ = encode(scene, "ksplat", level=level)
    assert struct.unpack_from("<BB2x4IH", data) == (0, 1, 1, 1, 9000, 9000, level)
    low, high = struct.unpack_from("<2f", data, 36)
    assert low < 0 < high
    count, most, capacity, buckets, _, _, _, size, full, partial = struct.unpack_from("<4IfH2x4I", data, 4096)
    sizes = np.frombuffer(data, "<u4", partial, 5120)
    assert count == most == full * capacity + sizes.sum() == 9000
    assert (buckets, size) == (full + partial, len(data) - 5120)
    assert full and sizes.min() > 0
    assert np.abs(matched(decode(data), scene).positions - scene.positions).max() < 4.2e-5


@pytest.mark.parametrize("size", [1e-3, 1e4])
def test_the_position_step_suits_the_scene(size):
    scene = random_splats(300, 0)
    scene = scene.replace(positions=scene.positions * size, log_scales=scene.log_scales + np.log(size))
    decoded = matched(decode(encode(scene, "ksplat")[0]), scene)
    assert np.abs(decoded.positions - scene.positions).max() < 1e-3 * size


def test_what_ksplat_cannot_hold_is_refused():
    scene = random_splats(300, 0)
    scene.positions[0] = 1e20
    with pytest.raises(LimitError, match="level 0"):
        encode(scene, "ksplat")
    with pytest.raises(OptionError, match="from 0 to 2"):
        encode(scene, "ksplat", level=3)


@pytest.mark.parametrize("level", [0, 1, 2])
def test_ksplat_samples_match_their_ply(level):
    source = splatpack.read(shared("samples/leica-sofort-top8192.ply"))
    source = source.replace(sh_dc=source.sh_dc.clip(-0.5 / SH_C0, 0.5 / SH_C0))
    data = shared(f"samples/leica-level{level}.ksplat").read_bytes()
    scene, (low, high) = matched(decode(data), source), struct.unpack_from("<2f", data, 36)
    if level == 2:
        source = source.replace(sh_rest=source.sh_rest.clip(low, high))
    assert scene.sh_degree == 2
    step = (high - low) / 255
    # Half floats hold the thinnest axes to an absolute step, not a relative one.
    assert np.allclose(np.exp(scene.log_scales), np.exp(source.log_scales), rtol=1e-3, atol=6e-8)
    bounds = {"position": 4.2e-5, "scale": np.inf, "degrees": 0.12, "sh": step if level == 2 else 0.002}
    assert_close(scene, source, **bounds, **FLOORED)


def test_the_minimal_ksplat_sample():
    scene = splatpack.read(shared("samples/st-minimal.ksplat"))
    assert sorted(scene.positions.tolist()) == [[x, 0, z] for x in (-1, 0) for z in (-1, 0)]
