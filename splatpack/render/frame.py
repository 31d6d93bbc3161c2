"""One rendered view, and the backward pass from its pixels to the splats' parameters."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from splatpack.errors import OptionError
from splatpack.kernels.simd import LANES, aligned_empty, aligned_zeros
from splatpack.render import blending, chain_rule
from splatpack.render import table as columns
from splatpack.render.camera import Camera
from splatpack.render.canvas import Canvas
from splatpack.render.projection import View, project
from splatpack.render.table import Frustum, SplatTable
from splatpack.runtime.threads import available_threads, parallel_map, split_rows

_GRAIN = 1 << 14


@dataclass(frozen=True)
class Gradients:
    """A loss's gradients for the parameters of the splats `indices`. Every other splat's are zero."""

    indices: np.ndarray
    positions: np.ndarray
    log_scales: np.ndarray
    rotations: np.ndarray
    opacities: np.ndarray
    sh_dc: np.ndarray
    sh_rest: np.ndarray


class Draft(NamedTuple):
    """Shortcuts for pictures that are only measured. The defaults take none."""

    opaque: float = blending.MIN_TRANSMITTANCE
    """The transmittance at which blending stops."""
    sampling: float = 1.0
    """The camera has this share of the rows and columns of a larger picture, whose screen filter applies.
    Its pixels are then a sample of that picture's, and give the same mean error."""


EXACT = Draft()


class Frame:
    """A picture, with the state that its gradients need. Leave its arrays unchanged until they are taken.

    `image` is (h, w, 3) float32 over the background, not clipped. `transmittance` is (h, w): the share of
    the background that shows, so `image + transmittance[..., None]` turns black behind into white.
    """

    def __init__(
        self,
        table: SplatTable,
        camera: Camera,
        near: float,
        background: Any,
        depth: bool,
        draft: Draft = EXACT,
    ) -> None:
        self.camera, self.draft, self._table, view = camera, draft, table, View.of(camera, near, table.meta)
        self.view = view._replace(filter_variance=view.filter_variance * draft.sampling**2)
        self.projection = project(table, table.blocks_in(Frustum.of(camera, near, table.meta)), self.view)
        canvas = Canvas(camera.width, camera.height, depth, draft.opaque)
        self.blend = canvas.blend(self.projection.rows, self.projection.runs, background)
        self.image, self.transmittance = canvas.image, canvas.transmittance
        self.mean_depth: np.ndarray | None = canvas.depths[0] if depth else None
        """The blend of the splats' depths along the optical axis; NaN where nothing is drawn."""
        self.median_depth: np.ndarray | None = canvas.depths[1] if depth else None
        """The depth of the splat that takes transmittance below a half; NaN where none does."""

    @cached_property
    def drawn_rows(self) -> np.ndarray:
        """As `indices`, but counted in `projection.rows`."""
        return np.flatnonzero(self.blend.drawn)

    @cached_property
    def table_rows(self) -> np.ndarray:
        """As `indices`, but counted in the renderer's table, and ascending."""
        return self.projection.table_rows.take(self.drawn_rows)

    @cached_property
    def indices(self) -> np.ndarray:
        """(m,) int64: the scene's rows that coloured a pixel. Every per-splat result follows this order."""
        return self._table.order.take(self.table_rows)

    def backward(self, d_image: np.ndarray, d_transmittance: np.ndarray | None = None) -> Gradients:
        """Backpropagate a loss's gradients with respect to `image` and `transmittance` to every parameter."""
        rows, table, indices = self.padded_gradients(d_image, d_transmittance), self._table, self.indices
        count, width = len(indices), 3 * table.sh_rest.shape[2]
        d_sh_rest = np.empty(count * width, np.float32)

        def convert(start: int, stop: int) -> None:
            chosen = self.table_rows[start:stop], indices[start:stop]
            outputs = rows[start:], d_sh_rest[start * width : stop * width]
            chain_rule.to_parameter_gradients(table.rows, *chosen, table.sh_rest, self.view, *outputs)

        split_rows(convert, count, _GRAIN)
        cuts = columns.LOG_SCALE, columns.ROTATION, columns.OPACITY, columns.SH_DC, columns.ROTATION_LENGTH
        positions, log_scales, rotations, opacities, sh_dc, _ = np.split(rows[:count], cuts, axis=1)
        sh_rest = d_sh_rest.reshape(count, 3, width // 3)
        return Gradients(indices, positions, log_scales, rotations, opacities[:, 0], sh_dc, sh_rest)

    def padded_gradients(self, d_image: np.ndarray, d_transmittance: np.ndarray | None) -> np.ndarray:
        """(m, 16) float32 gradients in each splat's own frame. Quicker than `backward`, which converts these.

        Columns: position in the world's axes, with the colour held fixed (3); log scales (3); a turn in
        radians about each of the splat's own axes (3); log alpha; the colour seen from here (3). Then the
        sums over pixels of the blend weight and of its square, and a zero. `chain_rule` names them.
        Arbitrary rows follow, up to a multiple of 16, for vectorised kernels.
        """
        rows, table_rows = self._moments(d_image, d_transmittance), self.table_rows

        def convert(start: int, stop: int) -> None:
            splats = self._table.rows, table_rows[start:stop]
            projected = self.projection.rows, self.drawn_rows[start:stop]
            chain_rule.to_local_gradients(*splats, *projected, self.view, rows[start:])

        split_rows(convert, len(table_rows), _GRAIN)
        return rows

    def _moments(self, d_image: np.ndarray, d_transmittance: np.ndarray | None) -> np.ndarray:
        """The per-splat sums over pixels that `blending` describes, padded to a multiple of 16 rows."""
        d_clear = np.empty((0, 0), np.float32)
        if d_transmittance is not None:
            d_clear = _gradient_of(self.transmittance, d_transmittance)
        images = self.image, self.transmittance, _gradient_of(self.image, d_image), d_clear
        (entries, starts), touched, stops, drawn = self.blend
        lists = self.projection.rows, entries, touched, starts, stops
        slots = np.empty(len(drawn), np.int32)
        slots[self.drawn_rows] = np.arange(len(self.drawn_rows), dtype=np.int32)
        moments = aligned_zeros((-(-len(self.drawn_rows) // LANES) * LANES, LANES))
        if available_threads() == 1:
            blending.accumulate_moments(*lists, 0, len(stops), *images, slots, moments)
            return moments
        offsets = np.concatenate([[0], np.cumsum(stops - starts[:-1])])
        partial = aligned_empty((offsets[-1], LANES))

        def accumulate(tiles: tuple[int, int]) -> None:
            blending.accumulate_moments(*lists, *tiles, *images, slots[:0], partial[offsets[tiles[0]] :])

        parallel_map(accumulate, self.blend.lists.shares())
        blending.add_moments(entries, starts, stops, slots, partial, moments)
        return moments


def _gradient_of(values: np.ndarray, gradient: np.ndarray) -> np.ndarray:
    if np.shape(gradient) != values.shape:
        raise OptionError(f"a gradient has shape {np.shape(gradient)}, expected {values.shape}")
    return np.ascontiguousarray(gradient, np.float32)
