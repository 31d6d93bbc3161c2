"""Pictures of a scene that need not fit in memory.

Blocks are projected for a few cameras at once, and only the projected rows are kept, on disk if need
be. A view with too many rows is blended in batches from near to far, which gives the same pixels.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import ExitStack

import numpy as np

from splatpack.errors import LimitError
from splatpack.kernels.simd import LANES
from splatpack.render.camera import Camera
from splatpack.render.canvas import Canvas
from splatpack.render.projection import DEPTH, View, project
from splatpack.render.table import Frustum, SplatTable
from splatpack.runtime.resources import working_memory
from splatpack.runtime.spill import RecordTable
from splatpack.scene import Splats
from splatpack.source import Source

_CAMERAS_A_PASS = 8
_ROW_BYTES = 4 * LANES
_SLAB_BYTES_A_ROW = 256
_BYTES_A_PIXEL = 64
"""Two pictures with their transmittance, and the copies that measuring or saving them takes."""


def render_source(source: Source, cameras: Sequence[Camera], near: float) -> Iterator[Canvas]:
    """Each camera's picture on its own background, clipped to 0..1. `near` serves cameras without one."""
    largest = max(cameras, key=lambda camera: camera.width * camera.height)
    if largest.width * largest.height * _BYTES_A_PIXEL > working_memory():
        size = f"{largest.width}x{largest.height}"
        raise LimitError(
            f"pictures of {size} do not fit in the memory allowed; lower --width or raise --memory"
        )
    for start in range(0, len(cameras), _CAMERAS_A_PASS):
        batch = cameras[start : start + _CAMERAS_A_PASS]
        with ExitStack() as stack:
            tables = [stack.enter_context(RecordTable(_ROW_BYTES)) for _ in batch]
            for pieces in _projected_blocks(source, batch, near):
                for table, rows in zip(tables, pieces, strict=True):
                    table.append(rows.view(np.uint8))
            for camera, table in zip(batch, tables, strict=True):
                canvas = _blend(camera, table)
                table.close()
                yield canvas


def _projected_blocks(source: Source, cameras: Sequence[Camera], near: float) -> Iterator[list[np.ndarray]]:
    placed = [
        (camera, near if camera.near is None else camera.near, source.header.meta) for camera in cameras
    ]
    views = [(Frustum.of(*arguments), View.of(*arguments)) for arguments in placed]

    def project_block(block: Splats) -> list[np.ndarray]:
        table = SplatTable(block, np.arange(len(block)))
        return [project(table, table.blocks_in(frustum), view).compact() for frustum, view in views]

    return source.map(project_block)


def _blend(camera: Camera, table: RecordTable) -> Canvas:
    canvas = Canvas(camera.width, camera.height)
    slab_rows = max(1 << 14, working_memory() // 4 // _SLAB_BYTES_A_ROW)
    slabs = table.parts(slab_rows) if table.count <= slab_rows else table.sorted_parts(_depth_key, slab_rows)
    remaining = table.count
    for slab in slabs if remaining else [lambda: np.empty((0, _ROW_BYTES), np.uint8)]:
        rows = slab().view(np.float32)
        remaining -= len(rows)
        canvas.blend(rows, None, 0.0 if remaining else camera.background)
    np.clip(canvas.image, 0, 1, out=canvas.image)
    return canvas


def _depth_key(records: np.ndarray) -> np.ndarray:
    """Positive floats sort as their bits do."""
    return records.view(np.uint32)[:, DEPTH].astype(np.uint64)
