"""The splats that `--clean` removes."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from splatpack.edit.cleaning.body import (
    Neighbourhood,
    connected_parts,
    in_structures,
    on_shells,
    part_means,
    real_parts,
)
from splatpack.edit.cleaning.survey import Cells, Gauge, Kind, Needles, survey
from splatpack.edit.sampling import sample_splats
from splatpack.scene import Splats
from splatpack.source import MemorySource, Source

KINDS = ("clusters", "needles", "haze")

_LEAST_SPLATS = 500
"""A smaller scene has too little body to judge anything by."""
_LEAST_BODY = 0.7
"""The share of a scene that is taken to be real, at least."""

# Distances from the body at which things are in free space, in splat sizes. They are the widest that still
# found 90% of the floaters planted 15 sizes from an indoor object, a tree and a drone survey.
_CLUSTER_GAP = 12.0
_HAZE_GAP = 9.0
_TIP_GAP = 6.0
_WIRE_GAP = 6.0
_FAINT_SHARE = 0.7
_HOPS = 3
"""What is near the body joins it, and shelters what is near itself in turn, this many times."""
_STATIONS = (-2, -1, 0, 1, 2)
"""The places along a needle that stand for it, in standard deviations."""


def clean(scene: Splats) -> Splats:
    """The scene less its detached clusters, needles and haze. Sky, wires, fences and other objects stay."""
    keep = np.ones(len(scene), bool)
    for rows in find_debris(MemorySource(scene)).values():
        keep[rows] = False
    return scene[keep]


def find_debris(source: Source) -> dict[str, np.ndarray]:
    """For each of `KINDS`, the sorted row numbers that `clean` removes. Splats with NaN are left alone."""
    sample = sample_splats(source)
    if len(sample) >= _LEAST_SPLATS:
        gauge = Gauge.of(sample, source.header.count)
        # In a cloud of dots, splats are far smaller than the gaps between them, and the unit must grow.
        for growth in 1, 4, 16, 64:
            if found := _judge(source, replace(gauge, unit=growth * gauge.unit)):
                return found
    return dict.fromkeys(KINDS, np.empty(0, np.int64))


def _judge(source: Source, gauge: Gauge) -> dict[str, np.ndarray] | None:
    """None if too little of the scene holds together at this gauge."""
    gauge, cells, needles = survey(source, gauge)
    is_mist, background = cells.kinds == Kind.MIST, gauge.is_background(cells.centres, cells.sizes)
    if is_mist.all():
        return None
    structural = in_structures(needles)
    wires = _stations(needles)[structural].reshape(-1, 3)
    parts, in_body = np.zeros(len(is_mist), int), np.zeros(len(is_mist), bool)
    parts[~is_mist], in_body[~is_mist] = _find_body(cells[~is_mist], background[~is_mist], wires)
    if cells.counts[in_body].sum() < _LEAST_BODY * (cells.counts.sum() + len(needles.rows)):
        return None
    solid = in_body & (cells.kinds != Kind.FAINT)
    body = Neighbourhood(cells.centres[solid], cells.sizes[solid])
    doomed = ~in_body & ~is_mist
    doomed[_haze(cells, np.flatnonzero(is_mist & ~background), in_body, body)] = True

    rows, points, places = _splats_in(source, gauge, cells.keys, doomed)
    is_haze = is_mist[places]
    detached = rows[~is_haze][~on_shells(points[~is_haze], parts[places[~is_haze]])]
    stray = _stray_needles(needles, body) & ~structural
    stray &= ~gauge.is_background(needles.centres, np.linalg.norm(needles.arms, axis=1))
    return dict(zip(KINDS, (detached, needles.rows[stray], rows[is_haze]), strict=True))


def _stations(needles: Needles) -> np.ndarray:
    """(needles, stations, 3)."""
    return needles.centres[:, None] + needles.arms[:, None] * np.c_[[*_STATIONS]]


def _find_body(cells: Cells, background: np.ndarray, wires: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each cell's part, and whether that part is real, is near one that is, or lies along `wires`."""
    centres, sizes, counts, faint = cells.centres, cells.sizes, cells.counts, cells.kinds == Kind.FAINT
    parts = connected_parts(centres, sizes)
    is_faint = part_means(parts, counts, faint) > _FAINT_SHARE
    widths = np.exp(part_means(parts, counts, np.log(sizes) * (cells.kinds != Kind.SLIVER)))
    real = real_parts(cells, parts, is_faint, background)
    added = real[parts]
    for _ in range(_HOPS):
        loose = np.flatnonzero(~real[parts])
        # A faint cloud may be smoke or a veil, and stay, but it holds up nothing solid.
        for holders, held in (added & ~faint, loose), (added & faint, loose[is_faint[parts[loose]]]):
            if len(held):
                around = Neighbourhood(centres[holders], sizes[holders])
                real[parts[held[around.holds(centres[held], _CLUSTER_GAP, widths[parts[held]])]]] = True
        added = np.zeros(len(parts), bool)
        added[loose] = real[parts[loose]]
    on_wire = ~real[parts]
    on_wire[on_wire] = Neighbourhood(wires, np.ones(len(wires))).holds(centres[on_wire], _WIRE_GAP)
    return parts, (real | (part_means(parts, counts, on_wire) > 0.5))[parts]


def _haze(cells: Cells, mist: np.ndarray, in_body: np.ndarray, body: Neighbourhood) -> np.ndarray:
    """The cells among `mist` that touch neither the body nor, by a few hops, the faint things around it."""
    haze = mist[~body.holds(cells.centres[mist], _HAZE_GAP)]
    added = np.union1d(np.flatnonzero(in_body & (cells.kinds == Kind.FAINT)), np.setdiff1d(mist, haze))
    for _ in range(_HOPS):
        near = Neighbourhood(cells.centres[added], np.ones(len(added))).holds(cells.centres[haze], _HAZE_GAP)
        added, haze = haze[near], haze[~near]
    return haze


def _stray_needles(needles: Needles, body: Neighbourhood) -> np.ndarray:
    """Whether some of each needle is in free space, unless its tips span a gap, as a rope's do."""
    held = body.holds(_stations(needles).reshape(-1, 3), _TIP_GAP).reshape(-1, len(_STATIONS))
    first_tip, _, middle, _, second_tip = held.T
    return ~(held.all(1) | (first_tip & ~middle & second_tip))


def _splats_in(source: Source, gauge: Gauge, keys: np.ndarray, chosen: np.ndarray) -> list[np.ndarray]:
    """The rows of the splats in the chosen cells, their points, and the numbers of their cells."""
    numbers = np.flatnonzero(chosen)
    wanted = np.append(keys[numbers], np.iinfo(np.int64).max)

    def pick(block: Splats) -> tuple[int, np.ndarray, np.ndarray, np.ndarray]:
        found = gauge.measure(block)
        places = np.searchsorted(wanted, found.keys)
        mine = (wanted[places] == found.keys) & (places < len(numbers))
        return len(block), found.rows[mine], found.points[mine], numbers[places[mine]]

    picked, start = [], 0
    for length, rows, points, places in source.tracked_map("Cleaning", pick):
        picked.append((start + rows, points, places))
        start += length
    return [np.concatenate(column) for column in zip(*picked, strict=True)]
