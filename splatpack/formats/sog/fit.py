"""Choosing a SOG's ranges, codebooks and palette from one pass over the scene."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from splatpack.formats.sog.model import SogModel, to_log_domain
from splatpack.kernels.clustering import kmeans, nearest_centre
from splatpack.kernels.levels import MAX_LEVELS, fit_levels, nearest_level
from splatpack.runtime.threads import parallel_map
from splatpack.scene import Splats

_SAMPLE_ROWS = 1 << 19
_LEVEL_ROWS = 1 << 17
_HELD_OUT = 16
_PALETTE_LEAF = 16
_FLAT_GAP = 20.0
"""How far below the smallest finite log scale the level that stands for -inf lies."""

_ERROR_UNIT = 12 * np.pi / 255**2
"""The squared distance between SH vectors whose colours differ by 1/255, RMS over directions and channels."""


@dataclass(frozen=True)
class Survey:
    """Evenly spaced splats with their weights, and the extremes of the whole scene."""

    count: int
    sample: Splats
    weights: np.ndarray
    area_limit: float
    """For `visual_weights`."""
    bounds: np.ndarray
    """(2, 3) positions."""
    scale_range: np.ndarray
    colour_range: np.ndarray
    flat: bool
    """Whether some log scale is -inf."""


def log_areas(block: Splats) -> np.ndarray:
    """The logarithm of the product of each splat's two largest scales."""
    x, y, z = block.log_scales.clip(-1e30, 1e30).T
    return np.maximum(np.maximum(x + y, y + z), x + z)


def visual_weights(block: Splats, area_limit: float) -> np.ndarray:
    """How much each splat's colour shows, guessed without a camera.

    Opacity times width: not area, since large splats tend to be far away. Size stops counting at the
    log area `area_limit`, so that a few huge ones cannot outweigh the scene.
    """
    log_weights = 0.5 * np.minimum(log_areas(block) - area_limit, 0) - np.logaddexp(0, -block.opacities)
    return np.exp(np.maximum(log_weights, -20))


def survey(blocks: Iterable[tuple[Splats, np.ndarray | None]], count: int, empty: Splats) -> Survey:
    """`blocks` hold at most `count` usable splats, each with its weights or None."""
    stride, seen, flat = max(1, -(-count // _SAMPLE_ROWS)), 0, False
    samples, weights = [empty], []
    extremes = []
    for block, given in blocks:
        if not len(block):
            continue
        rows = np.arange(-seen % stride, len(block), stride)
        samples.append(block.replace(extras={})[rows])
        weights += [] if given is None else [given[rows]]
        seen += len(block)
        scales = block.log_scales
        if scales.min() == -np.inf:
            flat, scales = True, scales[scales > -np.inf]
        columns = [*block.positions.T, scales, block.sh_dc]
        extremes.append([(column.min(initial=np.inf), column.max(initial=-np.inf)) for column in columns])
    sample = Splats.concatenate(samples)
    table = np.array(extremes or [[(0, 0)] * 5], np.float32)
    ranges = np.stack([table[:, :, 0].min(axis=0), table[:, :, 1].max(axis=0)])
    with np.errstate(over="ignore"):
        areas = np.sort(log_areas(sample).clip(-1e4, 1e4))
    area_limit = float(areas[int(0.97 * len(areas))]) if len(areas) else 0.0
    mass = np.concatenate(weights) if weights else visual_weights(sample, area_limit)
    return Survey(seen, sample, mass, area_limit, ranges[:, :3], ranges[:, 3], ranges[:, 4], flat)


def fit_model(scene: Survey, version: int) -> SogModel:
    """The ranges and scalar codebooks. `with_palette` completes the model of a scene that has SH."""
    rows = slice(None, None, max(1, -(-len(scene.sample) // _LEVEL_ROWS)))
    scales, weights = scene.sample.log_scales[rows], scene.weights[rows, None]
    # A splat's thin axes show less than its long ones, but from the side they are all that shows.
    longest = np.maximum(scales.max(axis=1, keepdims=True), -1e4)
    thinness = np.exp(0.5 * np.clip(scales - longest, -16, 0))
    jobs = [
        (scales, weights * thinness, scene.scale_range, MAX_LEVELS - scene.flat),
        (scene.sample.sh_dc[rows], weights * np.ones(3), scene.colour_range, MAX_LEVELS),
    ]
    scale_levels, colour_levels = parallel_map(lambda job: _spanning_levels(*job), jobs)
    if scene.flat:
        scale_levels = np.insert(scale_levels, 0, min(scale_levels[0] - _FLAT_GAP, -_FLAT_GAP))
    low, high = to_log_domain(scene.bounds)
    palette = np.zeros((1, *scene.sample.sh_rest.shape[1:]), np.uint8)
    return SogModel(version, low, high, scale_levels, colour_levels, np.zeros(1, np.float32), palette)


def _spanning_levels(values: np.ndarray, weights: np.ndarray, span: np.ndarray, count: int) -> np.ndarray:
    """Levels for a sample, which also reach the rare values of the whole scene's `span`.

    The tails beyond the sample's own get a ladder of light values, so that nothing is clipped.
    """
    values, weights = values.reshape(-1), weights.reshape(-1) + 0.02 * (weights.mean() if weights.size else 0)
    finite = values[np.isfinite(values)]
    for end, edge in zip(span, (finite.min(), finite.max()) if len(finite) else span, strict=True):
        if np.isfinite(end) and (end != edge or not len(finite)):
            values = np.append(values, np.linspace(float(edge), float(end), 5)[1:])
            weights = np.append(weights, np.full(4, weights.mean() if len(weights) else 1.0))
    return fit_levels(values, count, weights)


def sh_vectors(block: Splats) -> np.ndarray:
    """The rows that the palette stands for. Absurd values are clipped, so that distances stay finite."""
    vectors = block.sh_rest.reshape(len(block), 3 * block.sh_rest.shape[2])
    return vectors.clip(-1e6, 1e6) if max(vectors.max(initial=0), -vectors.min(initial=0)) > 1e6 else vectors


def fit_palette(scene: Survey, size: int, colour_error: float) -> np.ndarray:
    """Up to `size` float32 entries, and fewer if they meet `colour_error`."""
    vectors, wanted = sh_vectors(scene.sample), colour_error**2 * _ERROR_UNIT
    if not wanted or not vectors.size or len(vectors) == scene.count:
        return kmeans(vectors, size, scene.weights, max_error=wanted)
    # A large palette fits its own sample better than the rest of the scene, so some of that is held out.
    held, weights = slice(None, None, _HELD_OUT), scene.weights.copy()
    weights[held] = 0
    aim, seen = wanted, len(vectors) / scene.count
    for _ in range(3):
        entries = kmeans(vectors, size, weights, max_error=aim)
        errors = np.square(vectors[held] - entries[nearest_centre(vectors[held], entries)]).sum(axis=1)
        expected = seen * aim + (1 - seen) * np.average(errors, weights=scene.weights[held] + 1e-30)
        if expected <= 1.05 * wanted or len(entries) > 0.99 * size:
            break
        aim *= (wanted / expected) ** 1.5
    return entries


def as_colour_error(squared_distance: float) -> float:
    return float(np.sqrt(squared_distance / _ERROR_UNIT))


def with_palette(model: SogModel, entries: np.ndarray, weights: np.ndarray, error: float) -> SogModel:
    """The model with (k, 3 * coefficients) `entries`, whose own mean squared error is `error`.

    Even steps compress best, and need be no finer than a fraction of the error that is there already.
    """
    step = 0.4 * np.sqrt(error / entries.shape[1])
    low, high = float(entries.min()), float(entries.max())
    if high - low < step * (MAX_LEVELS - 2):
        levels = (np.arange(np.floor(low / step), np.ceil(high / step) + 1) * step).astype(np.float32)
    else:
        snapped = np.rint(entries / step) * step if step > 1e-12 else entries
        levels = fit_levels(snapped, MAX_LEVELS, weights[:, None])
    levels = levels[:MAX_LEVELS]
    palette = nearest_level(entries, levels).reshape(len(entries), 3, -1)
    return replace(model, sh_levels=levels, palette=palette)


def palette_order(entries: np.ndarray) -> np.ndarray:
    """An order that puts like entries together, so that neighbouring splats share a label's high byte."""
    order, pending = np.arange(len(entries)), [(0, len(entries))]
    while pending:
        start, stop = pending.pop()
        if stop - start > _PALETTE_LEAF:
            spread = entries[order[start:stop]] - entries[order[start:stop]].mean(axis=0)
            axis = spread[np.einsum("ij,ij->i", spread, spread).argmax()]
            for _ in range(3):
                axis = np.einsum("i,ij->j", np.sign(np.einsum("ij,j->i", spread, axis)), spread)
            along = np.einsum("ij,j->i", spread, axis)
            order[start:stop] = order[start:stop][np.argsort(along, kind="stable")]
            middle = start + (1 << (stop - start - 1).bit_length() - 1)
            pending += [(start, middle), (middle, stop)]
    return order
