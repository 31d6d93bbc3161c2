"""Applying a set of edits to a source, block by block."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import numpy as np

from splatpack.edit import filters, transforms
from splatpack.edit.attributes import set_sh_degree
from splatpack.edit.floaters import check_floater_options, find_floaters
from splatpack.edit.georeference import georeferenced
from splatpack.edit.settings import Edits
from splatpack.edit.sources import MappedSource, SelectedSource, Selection, first_block
from splatpack.kernels.affine import AffineTransform
from splatpack.kernels.sh_rotation import axes_matrix
from splatpack.scene import Metadata, Splats
from splatpack.source import Source

_CAUSES = {
    "box": "outside the box",
    "sphere": "outside the sphere",
    "opacity": "below the least opacity",
    "size": "outside the range of sizes",
    "floaters": "as floaters",
}


def apply_edits(source: Source, edits: Edits) -> Source:
    """`source` with `edits` applied as its blocks are read. Closing the result closes `source`.

    The header's count is exact, for which filters read the scene once here. `header.details["removed"]`
    holds the number of splats that each filter removed, and `header.notes` says it in words.
    If the scene has moved, `header.details["matrix"]` is the 4×4 that took it there, row by row.
    """
    if not edits:
        return source
    tests, (matrix, axes) = _tests(edits), _transform(edits, source.header.meta)
    check_floater_options(edits.floater_reach, edits.floater_neighbours)
    degree = source.header.sh_degree
    if edits.pad_sh:
        degree = max(degree, 3 if edits.sh_degree is None else edits.sh_degree)
    if edits.sh_degree is not None:
        degree = min(degree, set_sh_degree(source.header.allocate(0), edits.sh_degree).sh_degree)

    shifted = matrix is not None and (matrix[:3, 3].any() or any(source.header.meta.origin))
    sample = first_block(source) if shifted else source.header.allocate(0)
    move = (lambda block: block) if matrix is None else transforms.mover(matrix, sample)

    def prepare(block: Splats, degree: int) -> Splats:
        block = move(set_sh_degree(block, degree))
        return block.replace(meta=replace(block.meta, axes=axes))

    edited: Source = MappedSource(source, partial(prepare, degree=degree))
    geometry: Source = MappedSource(source, partial(prepare, degree=0))
    removed: dict[str, int] = {}
    if tests or edits.floaters:
        selection = _select(geometry, tests, removed)
        if edits.floaters:
            rows = find_floaters(
                SelectedSource(geometry, selection), edits.floater_reach, edits.floater_neighbours
            )
            selection, removed["floaters"] = selection.without(rows), len(rows)
        edited, geometry = SelectedSource(edited, selection), SelectedSource(geometry, selection)
    notes = [f"Removed {n:,} splat{'s' * (n != 1)} {_CAUSES[name]}." for name, n in removed.items()]
    if edits.recentre:
        centre = transforms.middle(_sample_positions(geometry))
        matrix = np.eye(4) if matrix is None else matrix.copy()
        matrix[:3, 3] -= centre + edited.header.meta.origin
        # The recorded shift takes in any offset comments, which would otherwise misplace the scene.
        edited = MappedSource(edited, lambda block: block.replace(meta=georeferenced(block.meta)))
        edited = MappedSource(edited, transforms.centrer(centre))
        notes.append(edited.header.meta.comments[-1] + ".")
    header = edited.header
    details = {"removed": removed} | ({} if matrix is None else {"matrix": matrix.ravel().tolist()})
    edited.header = replace(header, details=header.details | details, notes=(*header.notes, *notes))
    return edited


def _transform(edits: Edits, meta: Metadata) -> tuple[np.ndarray | None, str | None]:
    """All transforms as one 4×4 matrix, and the name of the axes afterwards."""
    steps, axes = [], meta.axes
    if edits.axes is not None:
        before, _, after = edits.axes.rpartition(":")
        axes = transforms.axes_name(after)
        steps.append(axes_matrix(transforms.axes_name(before or meta.axes or "RDF"), axes))
    if edits.mirror is not None:
        steps.append(transforms.mirror_matrix(edits.mirror))
    if edits.scale is not None:
        steps.append(transforms.scale_matrix(edits.scale))
    if edits.rotate is not None:
        steps.append(transforms.rotation_matrix(edits.rotate))
    if edits.translate is not None:
        steps.append(np.c_[np.eye(3), transforms.numbers("translate", edits.translate, 3)])
    if edits.matrix is not None:
        size = np.size(edits.matrix) if np.size(edits.matrix) in (9, 12) else 16
        steps.append(transforms.numbers("matrix", edits.matrix, size).reshape(-1, 3 if size == 9 else 4))
    matrix = np.eye(4)
    for step in steps:
        matrix = AffineTransform(step).matrix @ matrix
    return matrix if steps else None, axes


def _tests(edits: Edits) -> dict[str, filters.Test]:
    tests = {}
    if edits.box is not None:
        tests["box"] = filters.box_test(edits.box)
    if edits.sphere is not None:
        tests["sphere"] = filters.sphere_test(edits.sphere)
    if edits.min_opacity is not None:
        tests["opacity"] = filters.opacity_test(edits.min_opacity)
    if edits.min_size is not None or edits.max_size is not None:
        tests["size"] = filters.size_test(edits.min_size, edits.max_size)
    return tests


def _select(source: Source, tests: dict[str, filters.Test], removed: dict[str, int]) -> Selection:
    """The rows that pass every test. A splat counts as removed by the first test that it fails."""

    def judge(block: Splats) -> tuple[np.ndarray, list[int]]:
        mask, left = np.ones(len(block), bool), [len(block)]
        for test in tests.values():
            mask &= test(block)
            left.append(int(np.count_nonzero(mask)))
        return mask, left

    selection, totals = Selection(), np.zeros(len(tests) + 1, np.int64)
    for mask, left in source.tracked_map("Filtering", judge):
        selection.append(mask)
        totals += left
    removed.update(zip(tests, (-np.diff(totals)).tolist(), strict=True))
    return selection


def _sample_positions(source: Source) -> np.ndarray:
    """The positions that `recentre` would sample from the whole scene."""
    step, start, samples = transforms.sample_step(source.header.count), 0, [np.empty((0, 3), np.float32)]
    for positions in source.map(lambda block: block.positions):
        samples.append(positions[-start % step :: step].copy())
        start += len(positions)
    return np.concatenate(samples)
