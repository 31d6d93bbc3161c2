"""The opening view."""

import io

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import splatpack
from splatpack.jobs.opening import opening_orbit
from splatpack.jobs.pictures import Framing
from splatpack.optimize.framing.choose import find_orbit
from splatpack.optimize.framing.sketch import Sketch
from splatpack.render import Camera, Renderer
from splatpack.scene import Metadata, Splats
from splatpack.source import MemorySource
from tests.edit.captures import yard
from tests.support import random_splats, shared

UP = (0, -1, 0)
THING = splatpack.demo_scene(4000, 0)


def orbit_of(scene, cameras=None, up=None):
    return find_orbit(Sketch.of(MemorySource(scene)), cameras, up)


def blobs(positions, widths, seed=0):
    count = len(positions)
    colours = np.random.default_rng(seed).normal(0, 0.5, (count, 3))
    log_scales, rotations = np.broadcast_to(np.log(widths), (count, 3)), np.tile([1, 0, 0, 0], (count, 1))
    return Splats(positions, log_scales, rotations, np.full(count, 3), colours, np.empty((count, 3, 0)))


def box(low, high, step):
    """Six walls of flat splats."""
    walls = []
    for axis in range(3):
        lines = [np.arange(a, b, step) + step / 2 for a, b in zip(low, high, strict=True)]
        lines[axis] = [low[axis], high[axis]]
        points = np.stack(np.meshgrid(*lines), -1).reshape(-1, 3)
        walls.append(blobs(points, np.where(np.arange(3) == axis, 0.05, 0.8) * step, axis))
    return Splats.concatenate(walls)


def ball(count, radius, width):
    ways = np.random.default_rng(1).normal(size=(count, 3))
    return blobs(radius * ways / np.linalg.norm(ways, axis=1, keepdims=True), width)


def moved(scene, shift):
    return scene.replace(positions=scene.positions + shift, meta=THING.meta)


def share_in_view(scene, camera):
    x, y, z = ((scene.positions + scene.meta.origin - camera.position) @ camera.rotation).T
    return np.mean((abs(x) * camera.fx < z * camera.width / 2) & (abs(y) * camera.fy < z * camera.height / 2))


def cover(scene, camera):
    return 1 - Renderer(scene).frame(camera).transmittance.mean()


def test_a_sketch_covers_what_the_scene_covers_in_any_row_order(monkeypatch):
    monkeypatch.setattr("splatpack.optimize.framing.sketch._LEAST_SPLATS", 4000)
    scene = ball(40_000, 1, 0.006)
    scene.positions[0], scene.log_scales[1], scene.sh_dc[2] = np.nan, np.nan, np.inf
    sketch, camera = Sketch.of(MemorySource(scene)), Camera.look_at((0, 0, -2.5), (0, 0, 0), UP)
    assert len(sketch.splats) == 4000 and sketch.counts.sum() == pytest.approx(40_000, rel=0.05)
    assert cover(sketch.splats, camera) == pytest.approx(cover(scene, camera), rel=0.2)
    reversed_sketch = Sketch.of(MemorySource(scene[::-1]))
    np.testing.assert_array_equal(reversed_sketch.splats.positions, sketch.splats.positions)


@pytest.mark.parametrize("count", [0, 1, 300])
def test_degenerate_scenes_have_an_orbit(count):
    scene = random_splats(count).replace(positions=np.ones((count, 3)))
    assert Renderer(scene).render(orbit_of(scene).camera((20, 30))).any() == (count > 0)


@pytest.mark.parametrize("unit", [1e-4, 1e4])
def test_an_object_is_seen_whole_and_upright_in_any_frame(unit):
    turn = Rotation.from_euler("xz", [70, 130], degrees=True)
    scene = splatpack.edit.transform(THING, turn.as_matrix() * unit)
    scene = scene.replace(meta=Metadata(origin=(5e5 * unit, 0, 0)))
    orbit = orbit_of(scene)
    assert orbit.up @ turn.apply(UP) > 0.99 and orbit.elevation > 5 and orbit.sweep == 360
    assert share_in_view(scene, orbit.camera()) > 0.995 and cover(scene, orbit.camera((80, 60))) > 0.15


def test_a_far_sky_and_a_far_second_thing_do_not_shrink_the_subject():
    extras = [moved(ball(500, 100, 6), 0), moved(THING[::4], (900, 0, 0))]
    camera = orbit_of(Splats.concatenate([THING, *extras]), up=UP).camera((80, 60))
    assert share_in_view(THING, camera) > 0.99 and cover(THING, camera) > 0.15


def test_the_eye_stays_inside_a_backdrop_and_out_of_haze():
    backdrop = [moved(ball(300, radius, 0.5), 0) for radius in (3, 4.5)]
    haze = moved(ball(200, 0.5, 0.25), (0, -0.5, -1.5))
    scene = Splats.concatenate([moved(ball(6000, 0.5, 0.015), 0), haze, *backdrop])
    orbit = orbit_of(scene, up=UP)
    assert np.linalg.norm(orbit.target) < 0.5 < np.linalg.norm(orbit.eye) < 2.5
    assert orbit.eye[2] > -0.5, "the haze is in front of the subject"


def test_a_room_is_seen_from_eye_level_facing_its_furniture():
    sofa = box((1, -0.8, 1), (3, 0, 1.8), 0.03)
    scene = Splats.concatenate([box((-4, -2.6, -2), (4, 0, 2), 0.08), sofa])
    orbit = orbit_of(scene)
    assert orbit.up @ UP > 0.999 and 1.3 < -orbit.eye[1] < 1.8 and abs(orbit.elevation) < 12
    assert abs(orbit.eye[0]) < 3.8 and abs(orbit.eye[2]) < 1.8 and share_in_view(sofa, orbit.camera()) > 0.5


def test_a_hollow_object_is_no_room():
    ways = np.random.default_rng(0).normal(size=(3000, 3))
    lining = box((-0.95, -0.95, -0.95), (0.95, 0.95, 0.95), 0.19)
    assert abs(orbit_of(blobs(ways / np.linalg.norm(ways, axis=1)[:, None], 0.04), up=UP).eye).max() > 1
    lining.log_scales[:] += 0.3
    crate = Splats.concatenate([box((-1.2, -1.2, -1.2), (1.2, 1.2, 1.2), 0.04), lining])
    assert abs(orbit_of(crate, up=UP).eye).max() > 1.2


def test_a_table_is_no_room():
    ground, top = box((-4, 0, -4), (4, 0.06, 4), 0.06), box((-1, -1.5, -1), (1, -1.44, 1), 0.06)
    assert orbit_of(Splats.concatenate([ground, top]), up=UP).eye[1] < -1.5


def test_a_lifted_photo_is_seen_from_where_it_was_taken():
    x, y = (grid.ravel() for grid in np.meshgrid(np.linspace(-0.6, 0.6, 60), np.linspace(-0.4, 0.4, 40)))
    depths = np.where(np.hypot(x, y) < 0.2, 3, 1.5 / np.maximum(y, 0.1))[:, None]
    orbit = orbit_of(blobs(np.stack([x, y, 0 * x + 1], 1) * depths, depths / 70))
    np.testing.assert_allclose([orbit.eye, orbit.camera().forward], [(0, 0, 0), (0, 0, 1)], atol=1e-3)


def test_cameras_give_the_subject_up_and_the_arc_that_was_captured():
    scene, target = random_splats(2000, 0), np.array([0.5, 0.2, 0])
    scene.positions[:] *= 3
    eyes = [np.add(target, [np.cos(angle), np.sin(angle), 0.4]) for angle in np.linspace(-0.8, 0.8, 21)]
    orbit = orbit_of(scene, [Camera.look_at(eye, target, up=(0, 0, 1)) for eye in eyes])
    np.testing.assert_allclose(
        [orbit.up, orbit.front, orbit.target], [[0, 0, 1], [1, 0, 0], target], atol=0.15
    )
    assert 40 < np.ptp(orbit.azimuths(16)) < 92


def test_of_cameras_that_face_outwards_the_best_is_taken():
    scene = Splats.concatenate(
        [box((-3, -2.6, -3), (3, 0, 3), 0.15), box((2, -2, -0.5), (2.5, -1, 0.5), 0.03)]
    )
    middle = np.array([0, -1.5, 0])
    ways = [np.array([np.cos(angle), 0, np.sin(angle)]) for angle in np.arange(1, 9) * np.pi / 4]
    orbit = orbit_of(scene, [Camera.look_at(middle + way / 2, middle + way, UP) for way in ways])
    np.testing.assert_allclose([orbit.eye, orbit.target], [(0.5, -1.5, 0), (2, -1.5, 0)], atol=0.2)


@pytest.mark.parametrize("options", [{}, {"lod": True}, {"lod": True, "preset": "half"}])
def test_a_spk_opens_on_the_view_of_its_source(options, monkeypatch):
    file, edits = io.BytesIO(), splatpack.Edits(rotate=(0, 0, 90))
    splatpack.compress(THING, file, edits=edits, **options)
    expected = orbit_of(splatpack.edit.rotate(THING, (0, 0, 90))).pose()
    monkeypatch.setattr(Sketch, "of", None)
    drawn = splatpack.draw(io.BytesIO(file.getvalue()), io.BytesIO(), framing=Framing((8, 6)))
    assert drawn.view == expected


@pytest.mark.parametrize(
    "view",
    [
        7,
        {"eye": [0, 0, 0]},
        {"eye": [1, 1, 1], "target": [1, 1, 1], "up": UP},
        {"eye": "abc", "target": [1, 1, 1], "up": UP},
        {"eye": None, "target": [1, 1, 1], "up": UP},
        {"eye": [0, 0, 10**400], "target": [1, 1, 1], "up": UP},
        {"eye": [0, 0, 0], "target": [1, 1, 1], "up": [0, 0, 0]},
        {"eye": [0, 0, 0], "target": [1, 1, 1], "up": UP, "sweep": "all"},
    ],
)
def test_a_malformed_recorded_view_is_ignored(view):
    file, scene = io.BytesIO(), THING[:50]
    splatpack.write(file, scene, format="spk")
    with splatpack.open(io.BytesIO(file.getvalue())) as source:
        source.header.meta.settings["view"] = view
        assert opening_orbit(source).pose() == orbit_of(scene).pose()


def test_a_recorded_view_does_not_follow_a_scene_into_memory():
    scene = THING.replace(meta=Metadata(settings={"view": {"eye": [9, 9, 9], "target": [8, 8, 8], "up": UP}}))
    assert share_in_view(scene, opening_orbit(MemorySource(scene)).camera()) > 0.99


@pytest.mark.parametrize(
    ("name", "up"),
    [("stop-sign.splat", UP), ("upside-down.ply", (0, 1, 0)), ("too-close.sog", UP), ("barrier.sog", UP)],
)
def test_real_objects_open_whole_and_upright(name, up):
    scene = splatpack.read(shared(f"failing/{name}"))
    orbit = orbit_of(scene)
    assert orbit.up @ up > 0.99 and share_in_view(scene, orbit.camera()) > 0.99


@pytest.mark.parametrize(("degrees", "is_level"), [(0.7, True), (4, False)])
def test_a_levelled_scene_opens_exactly_level(degrees, is_level):
    up = orbit_of(splatpack.edit.rotate(yard(), (degrees, 0, 0))).up
    assert np.array_equal(up, UP) == is_level and up @ UP > 0.99
