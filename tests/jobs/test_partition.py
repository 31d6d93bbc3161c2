import numpy as np
import pytest

from splatpack.engine import runs
from splatpack.engine.job import Job
from splatpack.engine.partition import partition
from splatpack.runtime.resources import resources
from splatpack.source import MemorySource
from tests.support import random_splats, same_splats

COUNT, SIZE = 50_000, 6000


@pytest.fixture(autouse=True)
def short_runs(monkeypatch):
    monkeypatch.setattr(runs, "_RUN_ROWS", 1)


def scene_of(kind):
    scene = random_splats(COUNT, 1).replace(extras={"row": np.arange(COUNT, dtype=np.uint16)})
    if kind == "one point":
        scene.positions[:] = 7
    elif kind == "outliers":
        scene.positions[::5000] *= 1e6
    elif kind == "sorted":
        scene.positions[:, 0].sort()
    return scene


def cut(scene, **limits):
    source = MemorySource(scene)
    with resources(**limits), Job(source) as job:
        regions = partition(source, job, SIZE, extras=True)
        return regions, [region.load() for region in regions], job


@pytest.mark.parametrize("kind", ["even", "one point", "outliers", "sorted"])
def test_every_splat_lands_whole_in_one_small_region(kind):
    scene = scene_of(kind)
    regions, loaded, _ = cut(scene)
    assert np.array_equal(np.sort(np.concatenate([own.extras["row"] for own in loaded])), np.arange(COUNT))
    for region, own in zip(regions, loaded, strict=True):
        assert SIZE / 2 < region.count == len(own) <= SIZE
        assert same_splats(own, scene[own.extras["row"]])
        assert np.array_equal(region.bounds, [own.positions.min(0), own.positions.max(0)])
        overlapping = [
            (other.bounds[0] < region.bounds[1]) & (other.bounds[1] > region.bounds[0]) for other in regions
        ]
        assert np.all(overlapping, axis=1).sum() <= 1


def test_regions_are_the_same_on_disk(tmp_path):
    _, held, roomy = cut(scene_of("even"), threads=3)
    _, stored, tight = cut(scene_of("even"), threads=1, memory="1MB", scratch=tmp_path)
    assert roomy.in_memory and not tight.in_memory and not any(tmp_path.iterdir())
    assert all(same_splats(a, b) for a, b in zip(held, stored, strict=True))


@pytest.mark.parametrize("bad", [3, COUNT])
def test_rows_with_nan_are_dropped_and_counted(bad):
    scene = scene_of("even")
    scene.positions[:bad, 1] = np.nan
    regions, _, job = cut(scene)
    assert sum(region.count for region in regions) == COUNT - bad
    assert job.notes == [f"Dropped {bad:,} splats with NaN or infinite values."]


def test_no_splats_make_no_regions():
    assert cut(random_splats(0))[0] == []
