import pytest


@pytest.fixture
def small_regions(monkeypatch):
    """Scenes of a few thousand splats then take the path of those that do not fit in memory."""
    for module in ("decimate", "lod_tree", "adaptive_regions"):
        monkeypatch.setattr(f"splatpack.pipeline.{module}.REGION_SPLATS", 3000)
    monkeypatch.setattr("splatpack.pipeline.adaptive_regions.DEFAULT_VIEWS", 16)
