import pytest

import splatpack
from tests.lod.conftest import small_regions  # noqa: F401
from tests.publish.sites import PLACE, SCENE
from tests.support import FEW_VIEWS, tune


def publish(path, **options):
    with pytest.MonkeyPatch.context() as patch:
        tune(patch, **FEW_VIEWS)
        return path, splatpack.compress(SCENE, path, lod=True, **options)


@pytest.fixture(scope="session")
def streamed(tmp_path_factory):
    """The index of a streamed SOG of several parts, and its report."""
    path = tmp_path_factory.mktemp("streamed") / "lod-meta.json"
    return publish(path, chunk_splats=6000)


@pytest.fixture(scope="session")
def tiled(tmp_path_factory):
    """The index of a tileset of three levels, and its report."""
    path = tmp_path_factory.mktemp("tiled") / "tileset.json"
    return publish(path, chunk_splats=1000, place=PLACE)
