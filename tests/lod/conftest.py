import pytest

from tests.support import FEW_VIEWS, tune


@pytest.fixture
def small_regions(monkeypatch):
    """Scenes of a few thousand splats then take the path of those that do not fit in memory."""
    for module in ("jobs.decimate", "lod.tree"):
        monkeypatch.setattr(f"splatpack.{module}.REGION_SPLATS", 3000)
    tune(monkeypatch, region_splats=3000, **FEW_VIEWS)
