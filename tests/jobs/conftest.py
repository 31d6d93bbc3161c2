import pytest

from tests.jobs.small_regions import SHRUNK, TUNED
from tests.support import tune


@pytest.fixture
def small_regions(monkeypatch):
    """Small scenes go through as many runs and regions as large ones do."""
    for name, value in SHRUNK.items():
        monkeypatch.setattr(name, value)
    tune(monkeypatch, **TUNED)
