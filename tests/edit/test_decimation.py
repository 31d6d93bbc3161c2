from functools import partial

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from splatpack import Metadata, OptionError, edit, resources
from splatpack.edit import pairing
from splatpack.edit.decimation import order_merges, share_merges
from splatpack.edit.mixture import typical_width
from splatpack.kernels.appearance import sigmoid
from splatpack.render import Camera, Renderer
from splatpack.scene import SH_C0
from tests.kernels.test_affine import covariances
from tests.support import axes_of, random_splats, rendered_psnr

CAMERA = Camera.look_at((0, 0, -2.2), (0, 0, 0), size=(160, 160), fov=45)


def wall(count=20_000, seed=0):
    """A surface with a smooth pattern and one sharp edge."""
    scene = random_splats(count, 1, seed)
    x, y, _ = scene.positions.T
    colours = np.stack([0.3 * np.sin(4 * x), 0.3 * np.cos(3 * y), np.where(x > 0.2, 0.4, -0.4)], 1)
    return scene.replace(
        positions=scene.positions * [1, 1, 0.01], sh_dc=colours / SH_C0, sh_rest=scene.sh_rest / 8
    )


psnr = partial(rendered_psnr, cameras=[CAMERA])


def masses(scene):
    a, b, c = np.exp(2.0 * scene.log_scales.astype(float)).T
    return sigmoid(scene.opacities) * np.sqrt(a * b + a * c + b * c)


def test_a_group_keeps_its_mean_covariance_colour_and_mass():
    scene = random_splats(600, 2)
    scene = scene.replace(positions=scene.positions / 20, opacities=scene.opacities / 4 - 5)
    groups = np.random.default_rng(0).permutation(600) % 50 * 3
    merged = edit.merge_groups(scene, groups, width=1e-6)  # No allowance for the width of a pixel.
    for number in range(50):
        members, result = scene[groups == 3 * number], merged[number : number + 1]
        weights = masses(members)
        mixture = np.cov(members.positions.T, aweights=weights, bias=True)
        mixture += np.average(covariances(members.log_scales, members.rotations), 0, weights)
        np.testing.assert_allclose(covariances(result.log_scales, result.rotations)[0], mixture, atol=1e-8)
        for name in ("positions", "sh_dc", "sh_rest"):
            expected = np.average(getattr(members, name), 0, weights)
            np.testing.assert_allclose(getattr(result, name)[0], expected, atol=1e-6)
        assert masses(result)[0] == pytest.approx(weights.sum(), rel=0.04)


def test_the_cost_of_a_merge_is_the_error_in_its_picture():
    """Equal balls side by side, against sums over the pixels of a picture at the mean distance apart."""
    clusters = np.zeros((2 + pairing.PADDING, 16), np.float32)
    clusters[:, 3:6], clusters[:, pairing.ENERGY], clusters[:, pairing.CONTRAST] = 1, 0.5 / 3**0.5, 0.1
    clusters[:, pairing.MASS], clusters[1, 0], clusters[1, pairing.COLOUR] = 1, 2, 0.3
    costs, steps = np.empty(16, np.float32), np.empty(16, np.int32)
    pairing.find_partners(clusters, 2, 0, 2, costs, steps)
    x, y = np.meshgrid(*[np.arange(-8, 8, 0.1)] * 2)
    half = np.sqrt(2 / 3)

    def blob(centre, variance):
        return np.exp(-((x - centre) ** 2 / variance + y**2) / 2) / np.sqrt(variance) / (2 * np.pi)

    left, right = blob(-half, 1), blob(half, 1)
    outline = ((left + right - 2 * blob(0, 1 + half**2)) ** 2).sum() * (0.1 + 0.15**2)
    error = (outline + (0.15**2 * (left - right) ** 2).sum()) * 0.1**2
    assert steps[0] == 1 and costs[0] * 3**0.5 / (2 * np.pi) == pytest.approx(error, rel=0.2)


def test_merging_keeps_the_picture_better_than_thinning():
    scene = wall()
    merged = edit.decimate(scene, 2000)
    assert psnr(scene, merged) > max(30, psnr(scene, scene[np.argsort(-masses(scene))[:2000]]) + 2)
    before, after = (Renderer(s).frame(CAMERA) for s in (scene, merged))
    assert after.image.mean() == pytest.approx(before.image.mean(), rel=0.03)
    assert after.transmittance.mean() < before.transmittance.mean() + 0.02


def test_weights_move_the_detail_to_where_they_are_high():
    scene = wall()
    merged = edit.decimate(scene, 4000, np.where(scene.positions[:, 1] > 0, 1e9, 1e6))
    assert (merged.positions[:, 1] > 0).mean() > 0.75


def test_far_huge_splats_barely_change_the_object():
    scene, sky = wall(), random_splats(6, 1, seed=1)
    sky = sky.replace(positions=sky.positions * 3e3 + [0, 0, -1e4], log_scales=sky.log_scales + 10)
    merged = edit.decimate(edit.merge([sky, scene]), 2006)
    assert (np.abs(merged.positions).max(1) < 2).sum() >= 2000
    assert psnr(scene, merged) > psnr(scene, edit.decimate(scene, 2000)) - 1


def test_a_sky_of_many_splats_does_not_take_the_whole_budget():
    scene = wall(10_000)
    both = edit.merge([scene, edit.translate(edit.scale(wall(8000, 1), 3000), (0, 0, 6000))])
    assert (edit.decimate(both, 3600).positions[:, 2] < 1).mean() > 0.25


def test_the_unit_of_length_and_the_thread_count_do_not_matter():
    scene = wall()
    merged = edit.decimate(scene, 5000)
    with resources(threads=1):
        assert all(map(np.array_equal, edit.decimate(scene, 5000).arrays, merged.arrays))
    for unit in (1e-5, 1e5):
        scaled = edit.scale(edit.decimate(edit.scale(scene, unit), 5000), 1 / unit)
        assert psnr(scene, scaled) == pytest.approx(psnr(scene, merged), abs=0.7)


def test_unmerged_splats_keep_their_bits_and_columns():
    scene = random_splats(3000).replace(extras={"row": np.arange(3000)})
    merged = edit.decimate(scene, 2990)
    same = scene[merged.extras["row"]]
    untouched = (merged.log_scales == same.log_scales).all(1)
    assert 2980 <= untouched.sum() < 2990
    assert all(map(np.array_equal, merged[untouched].arrays, same[untouched].arrays))


def test_discs_stay_discs_in_their_plane():
    scene, turn = wall(3000), Rotation.from_rotvec([0.4, 1.0, -2.0])
    scene.log_scales[:, 2], scene.rotations[:, 1:3], scene.positions[:, 2] = -np.inf, 0, 0
    merged = edit.decimate(edit.transform(scene.replace(meta=Metadata(mode="2dgs")), turn.as_matrix()), 300)
    assert np.isneginf(merged.log_scales[:, 2]).all() and np.isfinite(merged.log_scales[:, :2]).all()
    normals = axes_of(merged.rotations)[:, :, 2]
    assert np.abs(normals @ turn.apply([0, 0, 1])).min() > 0.999


SPOILERS = {
    "one point": lambda s: s.positions.fill(1),
    "copies": lambda s: [array.__setitem__(slice(None), array[:1]) for array in s.arrays],
    "no size": lambda s: s.log_scales.fill(-np.inf),
    "some of no size": lambda s: s.log_scales[::3].fill(-np.inf),
    "invisible": lambda s: s.opacities.fill(-np.inf),
    "opaque": lambda s: s.opacities.fill(np.inf),
    "no rotation": lambda s: s.rotations.fill(0),
    "extreme": lambda s: [array[::5].fill(v) for array, v in ((s.positions, 3e38), (s.log_scales, 80))],
}


@pytest.mark.parametrize("spoil", SPOILERS)
@pytest.mark.parametrize("count", [0, 1, 2, 255, 257, 5000])
def test_degenerate_scenes_reach_any_count(spoil, count):
    scene = random_splats(count, 1)
    SPOILERS[spoil](scene)
    for keep in (1, count // 4 + 1, count + 1):
        merged = edit.decimate(scene, keep)
        assert len(merged) == min(keep, count) and edit.filters.usable_rows(merged).all()


def test_nan_rows_are_dropped_first():
    scene = random_splats(100)
    scene.positions[0], scene.sh_rest[5, 1, 2] = np.nan, np.nan
    assert len(edit.decimate(scene, 100)) == 98
    assert np.isfinite(edit.decimate(scene, 10, np.ones(100)).sh_rest).all()


@pytest.mark.parametrize(("count", "weights"), [(0, None), (2.5, None), (5, [1.0]), (5, [-1.0] * 9)])
def test_bad_arguments_are_refused(count, weights):
    with pytest.raises(OptionError):
        edit.decimate(random_splats(9), count, weights)


def test_any_count_is_a_prefix_of_one_order():
    scene = wall(3000)
    order = order_merges(scene, None, typical_width(scene))
    fine, coarse = order.groups(900), order.groups(70)
    assert len(set(fine)) == 900 == len(set(zip(fine, coarse, strict=True))) and len(set(coarse)) == 70


@settings(derandomize=True, max_examples=50, deadline=None)
@given(st.lists(st.lists(st.sampled_from([0, 1e-30, 1, 2, 3e38])), min_size=1, max_size=5), st.floats(0, 1))
def test_parts_share_the_cheapest_merges(parts, share):
    costs = [np.sort(np.array(part, np.float32)) for part in parts]
    everything = np.sort(np.concatenate(costs))
    total = round(share * len(everything))
    chosen = np.concatenate([part[:n] for part, n in zip(costs, share_merges(costs, total), strict=True)])
    assert np.array_equal(np.sort(chosen), everything[:total])
