import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from splatpack.engine.job import Job
from splatpack.lod import octree
from splatpack.lod.cells import Cell, coarsen
from splatpack.lod.tree import Branching, build_levels, store_leaves
from splatpack.source import MemorySource
from tests.support import random_splats


@settings(derandomize=True, deadline=None)
@given(st.floats(0, 9), st.integers(3000, 20_000))
def test_levels_shrink_to_a_root_and_add_little(exponent, preview):
    finest = round(10**exponent)
    counts = octree.plan_levels(finest, preview)
    assert sum(counts) <= 0.13 * finest + len(counts)
    assert all(2.8 * coarser <= finer for finer, coarser in zip([finest, *counts], counts, strict=False))
    if finest >= 255:
        assert octree.SMALLEST_LEVEL <= counts[-1] <= octree.LARGEST_ROOT
    if finest > 9 * preview:
        assert preview in counts


@pytest.mark.parametrize("spread", [(1, 1, 1), (1, 0, 0), (0, 0, 0)])
@pytest.mark.parametrize("count", [0, 1, 1000, 1001, 20_001])
def test_cells_are_even_and_do_not_overlap(count, spread):
    positions = random_splats(count, 0).positions * np.float32(spread)
    cells = octree.split_cells(positions, 1000)
    assert sorted(row for rows in cells for row in rows) == list(range(count))
    assert all(0 <= len(rows) - count // len(cells) <= 1 for rows in cells)
    assert all(len(rows) <= 1000 for rows in cells)
    for n, rows in enumerate(cells):
        for later in cells[n + 1 :]:
            assert (positions[rows].max(0) <= positions[later].min(0)).any()


def test_families_are_whole_cells_within_both_limits():
    paths = [*octree.leaf_paths("0", 16), "10", *octree.leaf_paths("11", 2)]
    assert paths == sorted(paths) and paths[:2] == ["00000", "00001"] and paths[-1] == "111"
    counts = [10] * 16 + [500, 20, 20]
    expected = [("00", range(8)), ("01", range(8, 16)), ("1", range(16, 19))]
    assert octree.find_families(paths, counts, 1000) == expected
    assert [len(own) for _, own in octree.find_families(paths, counts, 40)] == [4, 4, 4, 4, 1, 2]


def test_a_leaf_keeps_its_path_at_every_level_even_without_a_sibling():
    scene = random_splats(400, 0)
    with Job(MemorySource(scene)) as job:
        whole = Cell(scene, np.ones(len(scene)))
        leaves = [
            *store_leaves(job.store, "a", "0", whole, [np.arange(200)]),
            *store_leaves(job.store, "b", "11", whole, [np.arange(200, 400)]),
        ]
        (coarse,) = build_levels(job, leaves, [100], Branching(same_cells=True))
    assert [node.path for node in coarse] == ["0", "11"]


def test_no_merge_crosses_between_families():
    scenes = [random_splats(count, 0, count) for count in (900, 1, 400, 300)]
    cells = [
        Cell(s.replace(sh_dc=np.full((len(s), 3), min(n, 2))), np.ones(len(s))) for n, s in enumerate(scenes)
    ]
    merged = coarsen([cells[:1], cells[1:2], cells[2:]], 100)
    assert sum(len(own.cell.splats) for own in merged) == 100
    for colour, own in enumerate(merged):
        assert len(own.cell.splats) and np.allclose(own.cell.splats.sh_dc, colour) and own.error > 0
    assert merged[1].cost == 0 < merged[0].cost and merged[1].error < merged[0].error
