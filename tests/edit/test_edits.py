import json
from dataclasses import asdict

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from splatpack import LimitError, Metadata, OptionError, edit, resources
from splatpack.edit import Edits, apply_edits
from splatpack.source import PART_ROWS, MemorySource
from tests.support import random_splats

SCENE = random_splats(2 * PART_ROWS + 77, 2)
SMALL = random_splats(500)


def world(scene):
    return scene.positions + np.array(scene.meta.origin)


def edited(scene, **options):
    return apply_edits(MemorySource(scene), Edits(**options))


def assert_same(a, b, tolerance=0):
    assert a.meta == b.meta
    for x, y in zip(a.arrays, b.arrays, strict=True):
        np.testing.assert_allclose(x, y, rtol=0, atol=tolerance)


def test_rotation_is_about_fixed_x_then_y_then_z():
    expected = Rotation.from_euler("xyz", [20, -50, 400], degrees=True).apply(SMALL.positions)
    np.testing.assert_allclose(edit.rotate(SMALL, (20, -50, 400)).positions, expected, atol=1e-6)
    assert np.array_equal(
        edit.rotate(SMALL, (0, 0, 90)).positions, SMALL.positions[:, [1, 0, 2]] * [-1, 1, 1]
    )


def test_transforms_apply_in_the_documented_order():
    steps = edit.scale(edit.mirror(edit.change_axes(SCENE, "blender"), "x"), 2)
    steps = edit.translate(edit.rotate(steps, (10, 20, 30)), (1, 2, 3))
    result = edited(
        SCENE, translate=(1, 2, 3), rotate=(10, 20, 30), scale=2, mirror="x", axes="blender"
    ).read()
    signs = np.sign((result.rotations * steps.rotations).sum(1, keepdims=True))
    assert_same(result.replace(rotations=result.rotations * signs), steps, 1e-5)
    assert result.meta.axes == "RFU"


def test_axes_start_from_what_the_scene_records():
    there = edit.change_axes(SMALL, "unity")
    assert np.array_equal(there.positions, SMALL.positions * [1, -1, 1])
    assert np.array_equal(edited(there, axes="rdf").read().sh_rest, SMALL.sh_rest)
    assert np.array_equal(edited(there, axes="RUF:RUF").read().positions, there.positions)


def test_a_far_shift_goes_into_the_origin_and_comes_back_out():
    far = edit.translate(SMALL, (5e5, 4e6, 0))
    assert far.meta.origin == (5e5, 4e6, 0) and np.array_equal(far.positions, SMALL.positions)
    assert edit.translate(SMALL, (3, 0, 0)).meta.origin == (0, 0, 0)
    turned = edited(far, rotate=(0, 0, 90)).read()
    np.testing.assert_allclose(world(turned), world(far)[:, [1, 0, 2]] * [-1, 1, 1], rtol=0, atol=1e-6)
    assert_same(edited(far, translate=(-5e5, -4e6, 0)).read(), SMALL)


def test_recentring_records_the_shift():
    survey = SCENE.replace(positions=SCENE.positions + 7, meta=Metadata(origin=(1e5, 0, 0), crs="EPSG:32633"))
    source = edited(survey, recentre=True)
    result = source.read()
    assert_same(result, edit.recentre(survey))
    assert result.meta.origin == (0, 0, 0) and result.meta.crs is None
    assert np.abs(np.median(result.positions, 0)).max() < 1e-6
    (comment,) = result.meta.comments
    shift = np.array(comment.split()[2:5], float)
    np.testing.assert_allclose(result.positions + shift, world(survey), rtol=0, atol=1e-6)
    assert source.header.details["matrix"][3::4] == [*-shift, 1]
    assert "EPSG:32633" in comment and comment in source.header.notes[0]


def test_extra_columns_that_hold_geometry_follow():
    ones = np.ones(len(SMALL), np.float32)
    extras = {"filter_3D": ones / 100, "nx": ones, "ny": 0 * ones, "nz": 0 * ones, "id": np.arange(500)}
    result = edited(SMALL.replace(extras={**extras, "x_float64": ones}), scale=3, rotate=(0, 0, 90)).read()
    assert result.extras.keys() == extras.keys()
    assert [result.extras[name][5] for name in extras] == pytest.approx([0.03, 0, 1, 0, 5])


def test_each_filter_counts_what_it_removes():
    options = {"box": (-0.9, -np.inf, -1, 1, 0.8, 1), "sphere": (0.1, 0, 0, 1.1), "min_opacity": 0.2}
    source = edited(SCENE, **options, min_size=0.015, max_size=0.06, sh_degree=1)
    x, y, _ = SCENE.positions.T
    sizes = np.exp(SCENE.log_scales.max(1).astype(float))
    masks = {
        "box": (x >= -0.9) & (y <= 0.8),
        "sphere": np.linalg.norm(SCENE.positions - [0.1, 0, 0], axis=1) <= 1.1,
        "opacity": 1 / (1 + np.exp(-SCENE.opacities)) >= 0.2,
        "size": (sizes >= 0.015) & (sizes <= 0.06),
    }
    left = np.logical_and.accumulate([np.ones(len(SCENE), bool), *masks.values()])
    assert source.header.details["removed"] == dict(zip(masks, -np.diff(left.sum(1)), strict=True))
    assert source.header.notes[0] == f"Removed {(~masks['box']).sum():,} splats outside the box."
    assert source.header.count == left[-1].sum() == sum(map(len, source.blocks()))
    assert_same(source.read(), edit.set_sh_degree(SCENE[left[-1]], 1))
    plain = edit.crop_sphere(edit.crop_box(SCENE, (-0.9, -9, -1), (1, 0.8, 1)), (0.1, 0, 0), 1.1)
    assert_same(edit.filter_size(edit.filter_opacity(plain, 0.2), 0.015, 0.06), SCENE[left[-1]])


def test_filters_see_transformed_world_coordinates():
    result = edited(SMALL, translate=(1e6, 0, 0), box=(1e6, -2, -2, 2e6, 2, 2)).read()
    assert np.array_equal(result.positions, SMALL.positions[SMALL.positions[:, 0] >= 0])


@pytest.mark.parametrize(("reach", "neighbours"), [(2, 4), (3.5, 12), (0.5, 1)])
def test_floaters_match_an_exact_search(reach, neighbours):
    scene = random_splats(70_000, 0)
    scene.positions[:50] *= 1e4
    scene.positions[7] = np.nan
    sizes = np.exp(scene.log_scales.max(1)) / 2
    scene = scene.replace(log_scales=scene.log_scales - np.log(2))
    positions = np.nan_to_num(scene.positions, nan=1e9)
    distances = KDTree(positions).query(positions, [neighbours + 1])[0][:, 0]
    margin = distances / (reach * np.maximum(sizes, np.median(sizes)))
    with resources(memory="1MB"):
        source = edited(
            scene.replace(extras={"row": np.arange(len(scene))}),
            floaters=True,
            floater_reach=reach,
            floater_neighbours=neighbours,
        )
    kept = source.read().extras["row"]
    # The median size comes from a sample.
    assert set(np.flatnonzero(margin < 0.99)) <= set(kept) <= set(np.flatnonzero(margin < 1.01))
    assert source.header.details["removed"] == {"floaters": len(scene) - len(kept)}
    assert np.array_equal(edit.remove_floaters(scene, reach, neighbours).positions, scene.positions[kept])


def test_floaters_do_not_depend_on_the_unit_and_spare_a_sky():
    sky = random_splats(300, 2, seed=1)
    sky = edit.scale(sky.replace(log_scales=sky.log_scales * 0 - 2), 1000)
    strays = edit.translate(random_splats(3, 2, seed=2), (0, 9, 0))
    scene = edit.merge([SCENE, sky, strays])
    for unit in (1, 1e-4):
        assert len(edit.remove_floaters(edit.scale(scene, unit))) == len(SCENE) + len(sky)


@pytest.mark.parametrize("count", [0, 1, 257])
def test_every_edit_takes_tiny_and_flat_scenes(count):
    scene = random_splats(count).replace(positions=np.ones((count, 3)))
    source = edited(scene, rotate=(1, 2, 3), translate=(1, 0, 0), min_opacity=0, floaters=True, recentre=True)
    assert source.header.count == len(source.read()) == (count if count > 4 else 0)


def test_merging_pads_sh_and_columns_and_keeps_places():
    a = random_splats(300, 1).replace(extras={"id": np.arange(300)}, meta=Metadata(origin=(1e6, 0, 0)))
    b = random_splats(200, 3, 1).replace(meta=Metadata(origin=(1e6 + 4, 1, 0), comments=("b",)))
    source = edit.merge_sources([MemorySource(a), MemorySource(b)])
    both = source.read()
    assert both.sh_degree == 3 and both.meta.comments == ("b",) and "no id" in source.header.notes[0]
    assert np.array_equal(both.sh_rest[:300, :, :3], a.sh_rest) and not both.sh_rest[:300, :, 3:].any()
    assert np.array_equal(both.sh_rest[300:], b.sh_rest)
    assert both.extras["id"].tolist() == [*range(300), *[0] * 200]
    np.testing.assert_allclose(world(both), np.r_[world(a), world(b)], rtol=0, atol=1e-6)


def test_merging_reconciles_axes_and_says_when_a_mode_gives_way():
    a = SMALL.replace(meta=Metadata(mode="antialiased", axes="RDF"))
    source = edit.merge_sources([MemorySource(a), MemorySource(edit.change_axes(SMALL[:9], "RUB"))])
    assert np.array_equal(source.read().positions[500:], SMALL.positions[:9])
    assert source.header.meta.mode == "antialiased" and "antialiased mode" in source.header.notes[0]


def test_merging_refuses_what_it_would_spoil():
    with pytest.raises(LimitError, match="`recentre`"):
        edit.merge([SMALL, edit.translate(SMALL, (1e7, 0, 0))])
    with pytest.raises(OptionError, match="reference systems"):
        edit.merge([SMALL.replace(meta=Metadata(crs=crs)) for crs in ("EPSG:1", "EPSG:2")])


def test_activated_values_are_converted():
    active = SMALL.replace(log_scales=np.exp(SMALL.log_scales), opacities=1 / (1 + np.exp(-SMALL.opacities)))
    assert_same(edit.convert_activated(active), SMALL, 1e-3)
    with pytest.raises(OptionError, match="not activated"):
        edit.convert_activated(SMALL)


@settings(derandomize=True, max_examples=25, deadline=None)
@given(st.tuples(*[st.floats(-360, 360)] * 3), st.floats(1e-3, 1e3), st.sampled_from(["x", "yz", "xyz"]))
def test_the_inverse_matrix_undoes_any_transform(angles, factor, axes):
    edits = Edits(rotate=angles, scale=factor, mirror=axes)
    there = apply_edits(MemorySource(SMALL), Edits(**json.loads(json.dumps(asdict(edits))))).read()
    matrix = np.linalg.lstsq(SMALL.positions.astype(float), there.positions)[0].T
    back = edit.transform(there, np.linalg.inv(matrix))
    np.testing.assert_allclose(back.positions, SMALL.positions, atol=1e-5)
    np.testing.assert_allclose(back.sh_rest, SMALL.sh_rest, atol=1e-5)


@pytest.mark.parametrize(
    "options",
    [
        {"scale": 0},
        {"scale": (1, 2)},
        {"rotate": (1, 2, np.nan)},
        {"mirror": "w"},
        {"axes": "XYZ"},
        {"matrix": (1, 2, 3)},
        {"box": (1, 0, 0, 0, 1, 1)},
        {"sphere": (0, 0, 0, -1)},
        {"min_opacity": 2},
        {"min_size": 2, "max_size": 1},
        {"floaters": True, "floater_neighbours": 0},
        {"sh_degree": 5},
    ],
)
def test_bad_options_are_refused(options):
    with pytest.raises(OptionError):
        edited(SMALL, **options)
