"""Applying a set of edits to a source, block by block."""

from __future__ import annotations

from dataclasses import replace
from functools import partial, reduce
from typing import Any

import numpy as np

from splatpack.edit import filters, transforms
from splatpack.edit.attributes import set_sh_degree
from splatpack.edit.floaters import check_floater_options, find_floaters
from splatpack.edit.settings import Edits
from splatpack.edit.sources import MappedSource, SelectedSource, Selection, first_block
from splatpack.edit.upright import Upright, find_upright, up_of_axes, upright_matrix
from splatpack.kernels.affine import AffineTransform
from splatpack.kernels.sh_rotation import axes_matrix
from splatpack.runtime.report import json_value
from splatpack.scene import Metadata, Splats
from splatpack.source import MemorySource, Source

_CAUSES = {
    "box": "outside the box",
    "sphere": "outside the sphere",
    "cut_box": "inside a cut-away box",
    "cut_sphere": "inside a cut-away sphere",
    "opacity": "below the least opacity",
    "size": "outside the range of sizes",
    "floaters": "as floaters",
    "clusters": "in detached clusters",
    "needles": "as needles",
    "haze": "as haze",
}


def apply_edits(source: Source, edits: Edits, camera_rotations: np.ndarray | None = None) -> Source:
    """`source` with `edits` applied as its blocks are read. Closing the result closes `source`.

    The header's count is exact, for which filters read the scene once here. `header.details["removed"]`
    holds the number of splats that each filter removed, and `header.notes` says it in words.
    If the scene has moved, `header.details["matrix"]` is the 4×4 that took it there, row by row.
    `camera_rotations` help `upright`, as they do `find_upright`.
    """
    return split_by_edits(source, edits, camera_rotations)[0] if edits else source


def split_by_edits(
    source: Source, edits: Edits, camera_rotations: np.ndarray | None = None
) -> tuple[Source, Source]:
    """What `apply_edits` gives, and the splats that its filters removed, moved alike."""
    tests, steps = _tests(edits), _steps(edits)
    check_floater_options(edits.floater_reach, edits.floater_neighbours)
    degree = source.header.sh_degree
    if edits.pad_sh:
        degree = max(degree, 3 if edits.sh_degree is None else edits.sh_degree)
    if edits.sh_degree is not None:
        degree = min(degree, set_sh_degree(source.header.allocate(0), edits.sh_degree).sh_degree)
    change, axes = _axes_change(edits, source.header.meta)
    details: dict[str, Any] = {}
    notes = []
    if edits.upright:
        found = find_upright(source, camera_rotations)
        up = found.up if change is None else change[:3, :3] @ found.up
        steps.insert(0, upright_matrix(up, found.floor, up_of_axes(axes or "RDF")))
        details["upright"] = json_value(found) | {"weak": found.weak}
        notes += _upright_notes(found, steps[0] if change is None else steps[0] @ change)
    steps = steps if change is None else [change, *steps]
    matrix = reduce(np.matmul, steps[::-1]) if steps else None

    shifted = matrix is not None and (matrix[:3, 3].any() or any(source.header.meta.origin))
    sample = first_block(source) if shifted else source.header.allocate(0)
    move = (lambda block: block) if matrix is None else transforms.mover(matrix, sample)

    def prepare(block: Splats, degree: int) -> Splats:
        block = move(set_sh_degree(block, degree))
        return block.replace(meta=replace(block.meta, axes=axes))

    edited: Source = MappedSource(source, partial(prepare, degree=degree))
    geometry: Source = MappedSource(source, partial(prepare, degree=0))
    rest: Source = MemorySource(edited.header.allocate(0))
    removed: dict[str, int] = {}
    if tests or edits.floaters or edits.clean:
        selection = _select(geometry, tests, removed)
        if edits.floaters:
            rows = find_floaters(
                SelectedSource(geometry, selection), edits.floater_reach, edits.floater_neighbours
            )
            selection, removed["floaters"] = selection.without(rows), len(rows)
        if edits.clean:
            from splatpack.edit.cleaning.debris import find_debris

            debris = find_debris(SelectedSource(geometry, selection))
            selection = selection.without(np.sort(np.concatenate([*debris.values()])))
            removed |= {kind: len(rows) for kind, rows in debris.items()}
        rest = SelectedSource(edited, selection.inverted())
        edited, geometry = SelectedSource(edited, selection), SelectedSource(geometry, selection)
    notes += [f"Removed {n:,} splat{'s' * (n != 1)} {_CAUSES[name]}." for name, n in removed.items()]
    if edits.recentre:
        centre = transforms.middle(_sample_positions(geometry))
        matrix = np.eye(4) if matrix is None else matrix.copy()
        matrix[:3, 3] -= centre + edited.header.meta.origin
        edited, rest = (MappedSource(each, transforms.centrer(centre)) for each in (edited, rest))
        notes.append(edited.header.meta.comments[-1] + ".")
    header = edited.header
    details |= {"removed": removed} | ({} if matrix is None else {"matrix": matrix.ravel().tolist()})
    edited.header = replace(header, details=header.details | details, notes=(*header.notes, *notes))
    return edited, rest


def _upright_notes(found: Upright, matrix: np.ndarray) -> list[str]:
    up = ",".join(f"{value + 0:g}" for value in found.up.round(3) + 0.0)
    rows = ",".join(f"{value:.12g}" for value in matrix[:3].ravel().round(7) + 0.0)
    notes = [f"Stood upright from up {up}, as by --matrix {rows}."]
    if found.weak:
        notes.append(
            "The evidence for up is weak: look at the result, and if need be give cameras or --rotate."
        )
    if not found.has_floor:
        notes.append("Found no floor, so the foot of the scene is at 0.")
    return notes


def _axes_change(edits: Edits, meta: Metadata) -> tuple[np.ndarray | None, str | None]:
    """The 4×4 of any change of axes, and the name of the axes afterwards."""
    if edits.axes is None:
        return None, meta.axes
    before, _, after = edits.axes.rpartition(":")
    axes = transforms.axes_name(after)
    return AffineTransform(axes_matrix(transforms.axes_name(before or meta.axes or "RDF"), axes)).matrix, axes


def _steps(edits: Edits) -> list[np.ndarray]:
    """The 4×4 of each transform that follows `axes` and `upright`."""
    steps = []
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
    return [AffineTransform(step).matrix for step in steps]


def _tests(edits: Edits) -> dict[str, filters.Test]:
    tests = {}
    if edits.box is not None:
        tests["box"] = filters.box_test(edits.box)
    if edits.sphere is not None:
        tests["sphere"] = filters.sphere_test(edits.sphere)
    if edits.cut_box is not None:
        tests["cut_box"] = filters.cut_test(filters.box_test, edits.cut_box)
    if edits.cut_sphere is not None:
        tests["cut_sphere"] = filters.cut_test(filters.sphere_test, edits.cut_sphere)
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
