"""`--clean` takes floaters and spares real things; filters can cut away, and can save what they remove."""

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import splatpack
from splatpack import Edits, Splats, edit
from splatpack.cli import main
from splatpack.edit.cleaning import survey
from splatpack.edit.cleaning.debris import find_debris
from splatpack.errors import OptionError, OutputError
from splatpack.source import MemorySource
from tests.edit import captures
from tests.edit.captures import splats
from tests.support import random_splats


def on_sphere(rng, count):
    points = rng.normal(size=(count, 3))
    return points / np.linalg.norm(points, axis=1, keepdims=True)


def line(start, end, count):
    return np.linspace(start, end, count)


def real_things(rng):
    sky = on_sphere(rng, 600) * 60
    upright = Rotation.from_euler("z", 90, True)
    return {
        "yard": captures.yard(),
        "sky": splats(sky[sky[:, 1] < 0], 4.0, alpha=0.15),
        "second object": splats(on_sphere(rng, 250) * 0.25 + [7, -0.3, 0], 0.04),
        "wire of beads": splats(line((-3, -3.5, -2.5), (3, -3.5, -2.5), 100), (0.05, 0.005, 0.005)),
        "wire of slivers": splats(line((-3, -3.5, 3), (3, -3.5, 3), 9), (0.4, 0.005, 0.005)),
        "wire of needles": splats(line((-4, -5.5, 0), (4, -5.5, 0), 5), (1.0, 0.005, 0.005)),
        "pickets": splats(line((-5.5, -1, -3), (-5.5, -1, 3), 20), (0.8, 0.02, 0.005), turns=upright),
        "sign": captures.sheet(rng, (6, -3, -3), (1, 0, 0), (0, -1, 0), 0.1),
    }


def floaters(rng):
    def aloft(count):
        return rng.uniform((-3, -4.5, -1.5), (3, -2.7, 2), (count, 3))

    blobs = [
        centre + rng.normal(0, 0.08, (count, 3))
        for centre, count in zip(aloft(4), (1, 8, 40, 150), strict=True)
    ]
    rooted = rng.uniform((-3, 0, -3), (3, 0, 3), (6, 3))
    steep = Rotation.from_euler("zy", rng.uniform((50, 0), (130, 360), (6, 2)), True)
    return {
        "clusters": splats(np.concatenate(blobs), 0.04),
        "needles": Splats.concatenate(
            [
                splats(aloft(10), (1.0, 0.01, 0.01), turns=Rotation.random(10, rng)),
                splats(rooted, (1.2, 0.01, 0.01), turns=steep),
            ]
        ),
        "haze": splats(aloft(50), rng.uniform(0.2, 0.8, (50, 1)), alpha=0.05),
    }


@pytest.fixture(scope="module")
def littered():
    rng = np.random.default_rng(0)
    things = real_things(rng) | floaters(rng)
    names = np.repeat(list(things), [len(thing) for thing in things.values()])
    order = rng.permutation(len(names))
    return Splats.concatenate(list(things.values()))[order], names[order]


@pytest.mark.parametrize("scale", [1, 3000])
def test_each_kind_goes_and_every_real_thing_stays_at_any_tilt_and_unit(littered, scale):
    scene, names = littered
    scene = edit.scale(edit.rotate(scene, (scale % 77, scale % 41, 0)), scale)
    for kind, rows in find_debris(MemorySource(scene)).items():
        assert set(names[rows]) == {kind}
        assert len(rows) >= 0.9 * np.sum(names == kind)


def test_a_needle_that_spans_a_room_stays_and_one_that_pierces_it_goes():
    room, plumb = captures.room(), Rotation.from_euler("z", 90, True)
    pole = splats([(-1.2, -1.3, -1.2)], (0.65, 0.01, 0.01), turns=plumb)
    lance = splats([(1, -1.3, 0)], (1.3, 0.01, 0.01), turns=plumb * Rotation.from_euler("y", 20, True))
    found = find_debris(MemorySource(Splats.concatenate([pole, lance, room])))
    assert found["needles"].tolist() == [1]


def test_a_scene_with_too_many_cells_is_judged_more_coarsely(littered, monkeypatch):
    scene, names = littered
    monkeypatch.setattr(survey, "_MOST_CELLS", 2000)
    monkeypatch.setattr(survey, "_MERGE_CELLS", 500)
    removed = names[np.concatenate(list(find_debris(MemorySource(scene)).values()))]
    assert len(removed) > 100 and "yard" not in removed


def test_threads_and_memory_do_not_change_the_result(littered):
    with splatpack.resources(threads=1, memory="300MB"):
        alone = edit.clean(littered[0])
    np.testing.assert_array_equal(alone.positions, edit.clean(littered[0]).positions)


def test_odd_scenes_lose_nothing():
    scene = random_splats(2000)
    at_one_point = scene.replace(positions=np.zeros((2000, 3)))
    all_mist = splats(np.random.default_rng(0).random((900, 3)), 0.05, alpha=0.01)
    broken = captures.yard()
    broken.positions[::7], broken.log_scales[1::7, 2], broken.opacities[2::7] = np.nan, -np.inf, np.inf
    broken.positions[3], broken.log_scales[3] = 1e38, 90
    dots = captures.yard().replace(log_scales=np.full((len(broken), 3), -6.5))
    for odd in scene[:0], scene[:1], scene[:499], at_one_point, all_mist, dots, broken:
        assert len(edit.clean(odd)) == len(odd)


def test_what_is_removed_can_be_saved_in_the_outputs_frame(tmp_path, littered, monkeypatch):
    monkeypatch.chdir(tmp_path)
    splatpack.write("a.ply", littered[0])
    cuts = "--cut-box -1,-9,-1,1,9,1 --cut-box 9,9,9,10,10,10 --cut-sphere 6,0,0,1"
    assert (
        main.run(
            f"convert a.ply kept.ply --scale 2 --clean {cuts} --save-removed gone.ply --recentre".split()
        )
        == 0
    )
    kept, gone = splatpack.read("kept.ply"), splatpack.read("gone.ply")
    both, doubled = np.concatenate([kept.positions, gone.positions]), 2 * littered[0].positions
    np.testing.assert_allclose(
        np.sort(both - both.min(0), 0), np.sort(doubled - doubled.min(0), 0), atol=1e-4
    )
    x, _, z = (kept.positions - both.min(0) + doubled.min(0)).T
    assert not ((abs(x) < 0.99) & (abs(z) < 0.99) & (abs(kept.positions[:, 1]) < 5)).any()


def test_cutting_away_is_the_opposite_of_cropping():
    scene = random_splats(500)
    box, sphere = ((-1, -1, -np.inf), (0.5, 1, 1)), ((0.2, 0, 0), 1)
    for crop, cut, shape in (edit.crop_box, edit.cut_box, box), (edit.crop_sphere, edit.cut_sphere, sphere):
        inside, outside = crop(scene, *shape), cut(scene, *shape)
        assert len(inside) and len(inside) + len(outside) == 500 and not len(crop(outside, *shape))
    with pytest.raises(OptionError, match="takes 4 numbers"):
        edit.apply_edits(MemorySource(scene), Edits(cut_sphere=[(0, 0, 0, 1), (0, 0, 1)]))


def test_the_file_of_removed_splats_replaces_nothing_and_follows_the_output(tmp_path):
    a, b, gone = (tmp_path / name for name in ("a.ply", "b.spk", "gone.ply"))
    splatpack.write(a, random_splats(50))

    def run(removed, **options):
        edits = Edits(min_opacity=0.5, save_removed=removed)
        return splatpack.compress(a, b, preset="lossless", edits=edits, **options)

    for removed, error in (a, OutputError), (b, OptionError), (tmp_path / "x.unknown", OptionError):
        with pytest.raises(error):
            run(removed, force=True)
    assert [path.name for path in tmp_path.iterdir()] == ["a.ply"]
    assert run(gone).count + len(splatpack.read(gone)) == 50
    b.unlink()
    with pytest.raises(OutputError, match="already exists"):
        run(gone)
    assert main.run(
        ["convert", str(a), "--out-dir", str(tmp_path / "o"), "--to", "spz", "--save-removed", "x.ply"]
    )
