import pytest


@pytest.fixture
def small_regions(monkeypatch):
    """Scenes of a few thousand splats then take the path of those that do not fit in memory."""
    for module in ("jobs.decimate", "lod.tree", "optimize.rate.regions"):
        monkeypatch.setattr(f"splatpack.{module}.REGION_SPLATS", 3000)
    monkeypatch.setattr("splatpack.optimize.rate.regions.DEFAULT_VIEWS", 16)
