import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation
from skimage.metrics import mean_squared_error, peak_signal_noise_ratio, structural_similarity

from splatpack.errors import OptionError
from splatpack.render import attribute_errors, mse, psnr, ssim
from splatpack.scene import SH_C0, Metadata
from tests.support import random_splats


@settings(derandomize=True, max_examples=25, deadline=None)
@given(
    st.integers(11, 90),
    st.integers(11, 50),
    st.sampled_from([(), (1,), (3,), (4,)]),
    st.sampled_from([1, 255]),
    st.sampled_from([1e-3, 0.03, 0.5]),
)
def test_metrics_match_scikit_image(height, width, channels, peak, noise):
    rng = np.random.default_rng(height)
    a = np.sin(rng.normal(0, 0.05, (height, width, *channels)).cumsum(0).cumsum(1)) ** 2 * peak
    b = np.clip(a + rng.normal(0, noise * peak, a.shape), 0, peak)
    if peak == 255:
        a, b = a.astype(np.uint8), b.astype(np.uint8)
    wang = {"gaussian_weights": True, "sigma": 1.5, "use_sample_covariance": False}
    expected = structural_similarity(a, b, data_range=peak, channel_axis=2 if channels else None, **wang)
    assert 1 - ssim(a, b, peak) == pytest.approx(1 - expected, rel=1e-3, abs=1e-7)
    assert mse(a, b) == pytest.approx(mean_squared_error(a, b), rel=1e-4)
    assert psnr(a, b, peak) == pytest.approx(peak_signal_noise_ratio(a, b, data_range=peak), abs=1e-3)


def test_equal_images():
    image = np.random.default_rng(0).random((20, 30, 3))
    assert (mse(image, image), psnr(image, image, 1), ssim(image, image, 1)) == (0, math.inf, 1)


@pytest.mark.parametrize(
    ("metric", "shapes", "peak"),
    [
        (psnr, [(4, 4), (4, 5)], 1),
        (psnr, [(0, 3)] * 2, 1),
        (psnr, [(4, 4)] * 2, 0),
        (ssim, [(10, 40)] * 2, 1),
    ],
)
def test_what_cannot_be_measured_is_refused(metric, shapes, peak):
    with pytest.raises(OptionError):
        metric(*map(np.zeros, shapes), peak)


def turned(scene, rotation):
    before = Rotation.from_quat(np.roll(scene.rotations, -1, 1))
    return scene.replace(rotations=np.roll((before * rotation).as_quat(), 1, 1))


@pytest.mark.parametrize("shuffled", [False, True])
def test_attribute_errors_find_known_changes(shuffled):
    source = random_splats(2000, 1)
    changed = turned(source, Rotation.from_euler("x", 2, degrees=True)).replace(
        positions=np.add(source.positions, [0, 0.003, 0.004]),
        log_scales=source.log_scales + 0.05,
        sh_dc=source.sh_dc + 0.01 / SH_C0,
        sh_rest=source.sh_rest[..., :0],
    )
    errors = attribute_errors(source, changed[np.arange(2000)[::-2]] if shuffled else changed)
    assert errors.matched_by == ("position" if shuffled else "row")
    for name, value in {"position": 0.005, "angle": 2, "scale": 0.05, "colour": 0.01, "opacity": 0}.items():
        assert vars(getattr(errors, name)) == pytest.approx(
            dict.fromkeys(["median", "mean", "p99"], value), 1e-3
        )
    assert errors.sh.mean == pytest.approx(SH_C0 * 0.08 * math.sqrt(3), rel=0.05)


def test_the_same_ellipsoids_have_no_error_however_they_are_written():
    source = random_splats(500)
    source.log_scales[:, 2], source.opacities[:9], source.positions[9] = -np.inf, np.inf, np.nan
    renamed = turned(source, Rotation.from_euler("z", 90, degrees=True))
    renamed = renamed.replace(log_scales=source.log_scales[:, [1, 0, 2]], rotations=-3 * renamed.rotations)
    renamed = renamed.replace(positions=source.positions - 1, meta=Metadata(origin=(1, 1, 1)))
    errors = attribute_errors(source, renamed)
    assert errors.pairs == 499
    assert max(errors.position.mean, errors.angle.mean, errors.scale.mean, errors.opacity.mean) < 1e-4


def test_splats_at_one_point_and_empty_scenes():
    source = random_splats(30_000, 0).replace(positions=np.ones((30_000, 3)))
    moved = source[1:].replace(positions=np.add(source.positions[1:], [0, 0, 2]))
    assert attribute_errors(source, moved).position.mean == pytest.approx(2)
    assert attribute_errors(source, source[:0]) is None
