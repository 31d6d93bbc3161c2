"""What `compress` publishes, drawn by the engines that it is meant for."""

import numpy as np
import pytest

import splatpack
from splatpack import Metadata, Splats
from tests.publish.engines import HERE, engine
from tests.publish.sites import PLACE, SCENE, SKY
from tests.viewer.conftest import chromium

SIZE = (480, 360)
NEAR = splatpack.demo_cameras(1, SIZE)[0].replace(near=0.1)
FAR = NEAR.replace(position=NEAR.position - 20 * NEAR.forward)
CORNER = splatpack.Camera.look_at((1.5, -0.9, -1.5), (0, -0.2, 0), size=SIZE, near=0.1)
"""Much nearer to some tiles than to others."""
UPRIGHT_IN_PLAYCANVAS = np.diag([-1, -1, 1])
EAST_NORTH_UP = [[1, 0, 0], [0, 0, 1], [0, -1, 0]]


@pytest.fixture(scope="module")
def browser():
    """Headless Chromium, which may reach only the servers that these tests start."""
    if not (HERE / "node_modules").is_dir():
        pytest.skip("needs `npm ci` in tests/publish")
    yield from chromium()


def likeness(drawn, scene, camera=NEAR):
    expected = splatpack.Renderer(scene).render(camera).clip(0, 1)
    return -10 * np.log10(np.mean((drawn.picture - expected) ** 2))


def check_finest(drawn, scene=SCENE):
    assert set(drawn.levels) == {0} and len(drawn.levels) > 2
    assert likeness(drawn, scene) >= 33
    assert likeness(drawn, scene) > likeness(drawn, scene.replace(sh_rest=0 * scene.sh_rest)) + 1


def check_mixed(on_black, on_white):
    """Several levels side by side, with nothing showing through where the source hides all."""
    assert len(set(on_black.levels)) > 1 and on_black.levels == on_white.levels
    solid = splatpack.Renderer(SCENE).frame(CORNER).transmittance < 0.01
    showing = (on_white.picture - on_black.picture).mean(axis=2)[solid]
    assert solid.mean() > 0.2 and np.mean(showing > 0.5) < 0.002 and likeness(on_black, SCENE, CORNER) > 23


def test_playcanvas_streams_every_level(browser, streamed):
    with engine(browser, "playcanvas", streamed[0], SIZE) as draw:
        assert set((far := draw(FAR, UPRIGHT_IN_PLAYCANVAS, 1.5)).levels) == {3}
        assert likeness(far, SCENE, FAR) > 33
        check_mixed(*(draw(CORNER, UPRIGHT_IN_PLAYCANVAS, 0.9, shade) for shade in (0, 1)))
        check_finest(draw(NEAR, UPRIGHT_IN_PLAYCANVAS, 100))


def test_cesium_streams_every_level_in_its_place(browser, tiled):
    with engine(browser, "cesium", tiled[0], SIZE) as draw:
        assert min((far := draw(FAR, EAST_NORTH_UP, 16, place=PLACE)).levels) > 0
        assert likeness(far, SCENE, FAR) > 30
        check_mixed(*(draw(CORNER, EAST_NORTH_UP, 400, shade, place=PLACE) for shade in (0, 1)))
        check_finest(draw(NEAR, EAST_NORTH_UP, 16, place=PLACE))


@pytest.mark.slow
def test_playcanvas_draws_the_environment(browser, tmp_path):
    scene = Splats.concatenate([SCENE, splatpack.edit.set_sh_degree(SKY, 1)])
    splatpack.compress(scene, path := tmp_path / "lod-meta.json", environment=True, chunk_splats=6000)
    with engine(browser, "playcanvas", path, SIZE) as draw:
        drawn = draw(NEAR, UPRIGHT_IN_PLAYCANVAS, 100)
    assert (tmp_path / "env").is_dir() and likeness(drawn, scene) > max(30, likeness(drawn, SCENE) + 5)


@pytest.mark.slow
def test_cesium_finds_a_surveyed_scene_where_its_crs_says(browser, tmp_path):
    """On a UTM zone's central meridian, the grid points north and is 0.9996 of true size."""
    pyproj = pytest.importorskip("pyproj")
    origin, scene = (500_000.0, 5_200_000.0, 350.0), splatpack.demo_scene(12_000, 3)
    surveyed = splatpack.edit.change_axes(scene, "RFU").replace(
        meta=Metadata(origin=origin, crs="EPSG:32632")
    )
    splatpack.compress(surveyed, path := tmp_path / "tileset.json", chunk_splats=2000)
    place = pyproj.Transformer.from_crs(32632, 4326).transform(*origin)
    with engine(browser, "cesium", path, SIZE) as draw:
        check_finest(draw(NEAR, EAST_NORTH_UP, 1, place=place), scene)
