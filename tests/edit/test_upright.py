"""Up and the floor are found at any tilt, and weak evidence is called weak."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import splatpack
from splatpack import Edits, Splats, edit
from splatpack.render import Camera
from splatpack.scene import Metadata
from tests.edit import captures
from tests.support import random_splats

UP = np.array([0.0, -1, 0])


def degrees_between(a, b):
    return np.degrees(np.arccos(np.clip(np.dot(a, b), -1, 1)))


def ball():
    points = np.random.default_rng(0).normal(size=(4000, 3))
    return captures.splats(points / np.linalg.norm(points, axis=1, keepdims=True), 0.04)


@pytest.mark.parametrize("make", [captures.yard, captures.room])
@pytest.mark.parametrize("turn", [Rotation.from_euler("x", 180, True), Rotation.random(random_state=1)])
def test_up_and_floor_at_any_tilt_place_and_unit(make, turn):
    shift = np.array([40.0, -70, 900])
    found = edit.find_upright(edit.transform(make(), np.c_[100 * turn.as_matrix(), shift]))
    assert degrees_between(found.up, turn.apply(UP)) < 0.5
    assert abs(found.floor - shift @ found.up) < 3
    assert found.has_floor and not found.weak


def test_a_lone_object_follows_the_file_and_is_weak():
    scene = ball()
    found = edit.find_upright(scene)
    assert degrees_between(found.up, UP) < 3 and found.weak and not found.has_floor
    tagged = edit.find_upright(scene.replace(meta=replace(scene.meta, axes="RFU")))
    assert degrees_between(tagged.up, (0, 0, 1)) < 3


def test_the_side_of_a_hollow_slab_is_no_floor():
    rng = np.random.default_rng(0)
    slab = captures.box(rng, np.array([-1.5, 0, -0.5]), (3, 3, 1))
    bottom = captures.sheet(rng, (-1.5, 0, -0.5), (3, 0, 0), (0, 0, 1))
    emblem = captures.sheet(rng, (-0.5, -1, 0.6), (1, 0, 0), (0, -1, 0))
    assert degrees_between(edit.find_upright(Splats.concatenate([slab, bottom, emblem])).up, UP) < 3


def test_cameras_decide_for_a_lone_object_even_if_some_are_held_sideways():
    turn = Rotation.random(random_state=2)
    eyes = [(3 * np.cos(a), -2, 3 * np.sin(a)) for a in np.linspace(0, 4, 12)]
    rotations = np.array([Camera.look_at(eye, (0, 0, 0)).rotation for eye in eyes])
    rotations[::4] = rotations[::4] @ Rotation.from_euler("z", 90, True).as_matrix()
    found = edit.find_upright(ball(), turn.as_matrix() @ rotations)
    assert degrees_between(found.up, turn.apply(UP)) < 2 and not found.weak


@pytest.mark.parametrize("count", [0, 1, 63, 300])
def test_tiny_and_degenerate_scenes_have_an_answer(count):
    scene = random_splats(count)
    line = scene.replace(positions=scene.positions * [1, 0, 0])
    broken = scene.replace(positions=np.full((count, 3), np.nan))
    for odd in scene, line, scene.replace(positions=np.ones((count, 3))), Splats.concatenate([broken, scene]):
        found = edit.find_upright(odd)
        assert np.isclose(np.linalg.norm(found.up), 1) and np.isfinite(found.floor) and found.weak


@pytest.mark.parametrize(("axes", "wanted"), [(None, (0, -1, 0)), ("blender", (0, 0, 1))])
def test_upright_stands_the_floor_at_zero_and_reports_its_matrix(tmp_path, axes, wanted):
    tilted = edit.translate(edit.rotate(captures.yard(), (130, 20, 0)), (5, 6, 7))
    report = splatpack.convert(tilted, tmp_path / "a.ply", edits=Edits(upright=True, axes=axes))
    stood = splatpack.read(tmp_path / "a.ply")
    np.testing.assert_allclose(stood.positions @ wanted, captures.yard().positions @ UP, atol=0.03)
    typed = [float(word) for word in report.notes[0].split("--matrix ")[1].rstrip(".").split(",")]
    for matrix in np.reshape(typed, (3, 4)), np.reshape(report.matrix, (4, 4)):
        np.testing.assert_allclose(edit.transform(tilted, matrix).positions, stood.positions, atol=1e-4)
    assert not report.upright["weak"] and not any("weak" in note for note in report.notes)


def test_weak_evidence_is_reported(tmp_path):
    report = splatpack.convert(ball(), tmp_path / "a.ply", edits=Edits(upright=True))
    assert report.upright["weak"] and any("weak" in note for note in report.notes)


def test_stats_give_up_and_a_box_that_holds_98_percent():
    scene = edit.change_axes(captures.yard(), "blender").replace(meta=Metadata(origin=(1e5, 0, 0)))
    scene.positions[::100] *= 1000
    stats = splatpack.info(scene, stats=True).stats
    assert degrees_between(stats.up, (0, 0, 1)) < 0.5 and abs(stats.floor - 1e5 * stats.up[0]) < 0.03
    assert 0.98 <= len(edit.crop_box(scene, *stats.core_bounds)) / len(scene) < 0.985
    assert "+z" in stats.text()
