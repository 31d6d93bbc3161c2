"""Without cameras, `compare` must find a part that a copy has lost, and raise no alarm over a good copy."""

import json
import math
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

import splatpack
from splatpack.cli.main import run
from splatpack.jobs import excerpt
from splatpack.jobs.changes import MortonCells, changes
from splatpack.scene import SH_C0, Splats
from splatpack.source import MemorySource

QUICK = {"views": 6, "width": 160}


def dots(positions, size, colours):
    count = len(positions)
    return Splats.from_arrays(
        means=positions,
        quats=np.tile([1.0, 0, 0, 0], (count, 1)),
        scales=np.full((count, 3), size),
        opacities=np.full(count, 0.95),
        colors=np.broadcast_to(colours, (count, 3)).copy(),
        activated=True,
    )


def plane(side, step):
    """Points round the origin, at y = 0."""
    x, z = np.meshgrid(*[np.arange(-side / 2, side / 2, step)] * 2)
    return np.column_stack([x.ravel(), 0 * x.ravel(), z.ravel()])


def plain(points, step):
    return dots(points, 0.7 * step, 0.5 + 0.1 * np.sin(points))


def box(middle, side, step=0.25):
    faces = [plane(side, step) + np.array([0, y, 0]) for y in (-side / 2, side / 2)]
    return plain(np.vstack([np.roll(face, axis, 1) for face in faces for axis in range(3)]) + middle, step)


def ball(middle, radius):
    rng = np.random.default_rng(0)
    ways = rng.normal(size=(600, 3))
    points = middle + radius * ways / np.linalg.norm(ways, axis=1, keepdims=True)
    return dots(points, radius / 10, rng.random((600, 3)))


def joined(*scenes):
    scene = Splats.concatenate(scenes)
    return scene[np.random.default_rng(1).permutation(len(scene))]


def recoloured(scene, colours):
    return scene.replace(sh_dc=np.broadcast_to((colours - 0.5) / SH_C0, scene.sh_dc.shape).astype(np.float32))


def small_object():
    place, ground = np.array([13.0, -0.5, -9]), plain(plane(50, 0.25), 0.25)
    return joined(ground, ball(place, 0.1)), ground, place


def closed_rooms():
    """Sixteen rooms, of which one holds something."""
    middles = plane(20, 5)
    rooms = [box(middle, 4.5) for middle in middles]
    return joined(*rooms, ball(middles[6], 0.15)), joined(*rooms), middles[6]


def night_sign():
    """The copy has every splat and the mean colour of the sign, but not its lettering."""
    place, ground = np.array([-7.0, -1, 11]), recoloured(plain(plane(50, 0.25), 0.25), np.array(0.04))
    sign = dots(plane(1, 0.02) + place, 0.014, 0.04)
    stripes = 0.04 + 0.02 * np.sign(np.sin(50 * sign.positions[:, :1]))
    return joined(ground, recoloured(sign, stripes)), joined(ground, sign), place


@pytest.fixture(params=["whole", "in excerpts"])
def _any_size(request, monkeypatch):
    if request.param == "in excerpts":
        monkeypatch.setattr(excerpt, "WHOLE_SPLATS", 25_000)


@pytest.mark.usefixtures("_any_size")
@pytest.mark.parametrize("case", [small_object, closed_rooms, night_sign])
def test_a_lost_part_is_found_where_it_is(case):
    original, copy, place = case()
    report = splatpack.compare(original, copy, **QUICK)
    assert report.worst_psnr < 28 and len(report.views) == 6
    assert math.dist(report.worst_view["target"], place) < 0.8


@pytest.mark.usefixtures("_any_size")
def test_a_good_copy_raises_no_alarm_though_it_has_another_origin_and_order():
    original, shift = closed_rooms()[0], np.array([64.0, 0, -32])
    noise = np.random.default_rng(2).normal(0, 0.005, original.sh_dc.shape).astype(np.float32)
    meta = replace(original.meta, origin=tuple(shift))
    # Splats on a grid tie in depth, and would be blended in the order of their rows.
    original = original.replace(positions=original.positions + noise)
    copy = original.replace(positions=original.positions - shift, sh_dc=original.sh_dc + noise, meta=meta)
    report = splatpack.compare(original, joined(copy), **QUICK)
    assert 45 < report.worst_psnr <= report.worst.psnr


def test_a_dark_scene_is_judged_against_its_own_brightness():
    day = ball(np.zeros(3), 1)
    colours = 0.5 + SH_C0 * day.sh_dc
    pairs = [[recoloured(day, gain * c) for c in (colours, 0.9 * colours)] for gain in (1, 0.1)]
    bright, dark = (splatpack.compare(*pair, **QUICK) for pair in pairs)
    assert dark.psnr == pytest.approx(bright.psnr + 20, abs=0.01)
    assert dark.worst_psnr == pytest.approx(bright.worst_psnr, abs=2)


def test_the_weakest_view_opens_in_render_and_compare(tmp_path, capsys):
    paths = [str(tmp_path / name) for name in ("a.ply", "b.ply", "a.png")]
    for path, scene in zip(paths[:2], small_object(), strict=False):
        splatpack.write(path, scene)
    assert run(["compare", *paths[:2], "--views", "3", "--width", "160"]) == 0
    [line] = [line for line in capsys.readouterr().out.splitlines() if line.startswith("weakest part")]
    figure, flags = float(line.split()[2]), line.split()[-2:]
    assert run(["compare", *paths[:2], *flags, "--width", "160", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["worst_psnr"] == pytest.approx(figure, abs=1)
    assert run(["render", paths[0], paths[2], *flags, "--size", "160"]) == 0
    with Image.open(paths[2]) as picture:
        assert np.asarray(picture)[55:65, 75:85].std() > 20


def test_sums_count_each_splat_in_its_cell_and_tell_what_is_gone():
    original, copy, place = small_object()
    cells = MortonCells.of(MemorySource(original))
    first, second = (cells.sums(MemorySource(scene)) for scene in (original, copy))
    weights = 0.95 * np.exp(original.log_scales[:, 0])
    assert first[0] == pytest.approx(np.bincount(cells.holding(original.positions), weights), rel=1e-5)
    changed, distances = changes(first, second), np.linalg.norm(cells.points - place, axis=1)
    assert changed[distances < 0.11].max() > 0.99
    assert np.count_nonzero(changed > 1e-3) < 12
