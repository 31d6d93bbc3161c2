import io

import numpy as np
import pytest
from PIL import Image

import splatpack
from splatpack.cli.main import run
from splatpack.errors import OptionError
from splatpack.jobs.painting import ColourScale
from splatpack.render import Camera, save_cameras
from tests.render.reference import visible_splats
from tests.support import FEW_VIEWS, tune

SCENE = visible_splats(1500, 1)
CAMERA = Camera.look_at((0, 0, -4), (0, 0, 0), size=(160, 160))
X = SCENE.positions[:, 0]


def warmth(path):
    """Red minus blue on the left and on the right, above the legend: 0 for grey."""
    with Image.open(path) as image:
        red, _, blue = np.asarray(image, float)[55:105].transpose(2, 0, 1)
    return (red - blue)[:, 45:60].mean(), (red - blue)[:, 100:115].mean()


def test_error_is_painted_where_two_scenes_differ(tmp_path):
    a, b, cameras, picture = (str(tmp_path / name) for name in ("a.ply", "b.ply", "c.json", "e.png"))
    splatpack.write(a, SCENE)
    splatpack.write(b, SCENE.replace(sh_dc=SCENE.sh_dc + np.float32(0.12) * (X[:, None] > 0.2)))
    save_cameras(cameras, [CAMERA])
    assert run(["render", b, picture, "--paint", "error", "--against", a, "--cameras", cameras]) == 0
    left, right = warmth(picture)
    assert abs(left) < 2 and right > 60


def test_a_column_and_an_array_are_painted_alike(tmp_path):
    report = splatpack.draw(SCENE, tmp_path / "array.png", CAMERA, paint=X)
    splatpack.draw(SCENE.replace(extras={"x": X}), tmp_path / "column.png", CAMERA, paint="x")
    left, right = warmth(tmp_path / "array.png")
    assert (left, right) == warmth(tmp_path / "column.png") and right > left + 60
    assert [report.scale.low, report.scale.high] == pytest.approx(np.quantile(X, [0.01, 0.99]))


def test_bits_are_those_that_compress_reports(tmp_path, monkeypatch, small_views):
    tune(monkeypatch, **FEW_VIEWS)
    bits = splatpack.compress(SCENE, io.BytesIO(), per_splat=True).splats.total_bits
    named = splatpack.draw(SCENE, tmp_path / "named.png", CAMERA, paint="bits")
    given = splatpack.draw(SCENE, tmp_path / "given.png", CAMERA, paint=bits)
    assert warmth(tmp_path / "named.png") == warmth(tmp_path / "given.png")
    assert named.scale.high == given.scale.high > 20 and "default quality" in named.notes[0]


def test_scales_suit_heavy_tails_constants_and_gaps():
    values = np.array([0, np.nan, np.inf, *np.exp(np.random.default_rng(0).normal(0, 3, 1000))])
    scale = ColourScale.fit("", values)
    zero, unknown, infinite, *others = scale.colours(values)
    assert scale.logarithmic and 0.3 < np.median(others) < 0.7
    assert 0 < zero.max() < 0.5 and np.ptp(unknown) == 0 and infinite.min() == 1
    for plain in (np.ones(9), np.full(9, np.nan), np.eye(300)[0]):
        colours = ColourScale.fit("", plain).colours(plain)
        assert np.isfinite(colours).all() and len(np.unique(colours, axis=0)) == len(np.unique(plain))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"paint": "error"}, "goes with"),
        ({"paint": X, "against": SCENE}, "goes with"),
        ({"paint": "nonesuch"}, "no 'nonesuch' to paint"),
        ({"paint": X[1:]}, "each of the 1,500 splats"),
    ],
)
def test_what_cannot_be_painted_is_refused(tmp_path, options, message):
    with pytest.raises(OptionError, match=message):
        splatpack.draw(SCENE, tmp_path / "a.png", CAMERA, **options)
    assert not list(tmp_path.iterdir())
