"""The splats that views are planned for, drawn among their surroundings, and divided into parts."""

from __future__ import annotations

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np

from splatpack.kernels.sh_quantize import change_sh_degree
from splatpack.optimize.tuning import TUNING
from splatpack.render.camera import Camera
from splatpack.render.frame import Draft, Frame
from splatpack.render.renderer import Renderer
from splatpack.render.table import BLOCK_ROWS, LOG_SCALE, OPACITY, POSITION
from splatpack.scene import Splats

_DETAIL_RANK = 0.4  # A part's detail lies in its smaller splats.
_LEAST_SAMPLES = 12_000  # Pixels. Fewer save little time.
_LOG_FAINTEST = -math.log(254)  # The logit below which a splat is never drawn.


class Parts(NamedTuple):
    """One entry for each block of the renderer's table: 128 splats that lie together."""

    points: np.ndarray
    """(n, 3): the centre of a typical splat, relative to the scene's origin."""
    widths: np.ndarray
    """The size of that splat, face on."""
    masses: np.ndarray
    """The sum of the splats' alphas."""
    radii: np.ndarray


class Subject:
    """The first `count` rows of a renderer's table. The others only hide them, or show behind them."""

    def __init__(self, renderer: Renderer, count: int | None = None) -> None:
        self.renderer, self.table = renderer, renderer.table
        self.count = len(renderer.scene) if count is None else count

    @classmethod
    def among(cls, splats: Splats, surroundings: Splats | None = None) -> Subject:
        """Rows that are close must be close in space, in both. `surroundings` have no higher SH."""
        if surroundings is None or not len(surroundings):
            return cls(Renderer(splats, presorted=True))
        sh_rest = change_sh_degree(surroundings.sh_rest, splats.sh_degree)
        both = [splats.replace(extras={}), surroundings.replace(sh_rest=sh_rest, meta=splats.meta)]
        return cls(Renderer(Splats.concatenate(both), presorted=True), len(splats))

    @cached_property
    def parts(self) -> Parts:
        blocks = -(-self.count // BLOCK_ROWS)
        rows = self.table.rows[: blocks * BLOCK_ROWS]
        shows = (rows[:, OPACITY] > _LOG_FAINTEST) & (np.arange(len(rows)) < self.count)
        logs = np.where(shows, log_face_widths(rows), np.inf).reshape(blocks, BLOCK_ROWS)
        ranks = (_DETAIL_RANK * shows.reshape(logs.shape).sum(1)).astype(int)
        typical = np.arange(blocks) * BLOCK_ROWS + logs.argsort(1, kind="stable")[np.arange(blocks), ranks]
        points = rows[typical, POSITION : POSITION + 3].astype(float)
        # No view can tell apart what float32 positions cannot, or come near enough to see a mere point.
        radii = np.linalg.norm(self.table.bounds[3:6, :blocks], axis=0)
        least = 1e-6 * abs(points).max(1, initial=0) + 1e-7 * radii + 1e-13
        widths = np.maximum(np.exp(log_face_widths(rows[typical]).astype(float)), least)
        masses = (shows / (1 + np.exp(-rows[:, OPACITY]))).reshape(logs.shape).sum(1, dtype=float)
        return Parts(points, widths, masses, radii)

    def normals(self, blocks: np.ndarray) -> np.ndarray:
        """(n, 3): the direction in which each of these parts is flattest."""
        points = self.table.rows[self.members(blocks), POSITION : POSITION + 3].astype(float)
        points -= points.mean(1, keepdims=True)
        return np.linalg.eigh(np.einsum("pni,pnj->pij", points, points))[1][:, :, 0]

    def members(self, blocks: np.ndarray) -> np.ndarray:
        """(n, 128): the table's rows of these parts. The last part's are repeated to fill it."""
        first = blocks[:, None] * BLOCK_ROWS
        return first + np.arange(BLOCK_ROWS) % np.minimum(self.count - first, BLOCK_ROWS)

    def shoot(
        self, camera: Camera, brightening: float | None = None, depth: bool = False, sampling: float = 1.0
    ) -> Shot:
        """Draw a view, or a `Draft`'s sample of it. Without `brightening`, its own highlights expose it."""
        least = min(math.sqrt(_LEAST_SAMPLES / (camera.width * camera.height)), 1)
        sparse = camera.resized(math.ceil(camera.width * max(sampling, least)))
        draft = Draft(TUNING.opaque, sparse.width / camera.width)
        frame = Frame(self.table, sparse, camera.near or self.renderer.near, 0.0, depth, draft)
        gain = brightening or exposure(frame.image, frame.transmittance)
        if shade := camera.background[0]:
            frame.image += (frame.transmittance * np.float32(shade / gain))[..., None]
        return Shot(frame, gain)


class Shot(NamedTuple):
    frame: Frame
    """Over a background that brightening makes the camera's own."""
    brightening: float

    @property
    def picture(self) -> np.ndarray:
        """As a screen would show it."""
        return np.clip(self.frame.image * np.float32(self.brightening), 0, 1)


def log_face_widths(rows: np.ndarray) -> np.ndarray:
    """For rows of a renderer's table: the log of how wide each splat looks, face on."""
    a, b, c = (rows[..., LOG_SCALE + axis].clip(-30, 30) for axis in range(3))
    largest = np.maximum(np.maximum(a, b), c)
    middle = a + b + c - largest - np.minimum(np.minimum(a, b), c)
    return (largest + np.maximum(middle, largest - 3)) / 2


def exposure(image: np.ndarray, transmittance: np.ndarray) -> float:
    """How much a viewer would brighten a picture on black. Small errors then show in a dark one."""
    step = max(1, min(transmittance.shape) // 48)
    filled = 1 - transmittance[::step, ::step]
    solid = filled > 0.5 * filled.max()
    levels = np.sort(image[::step, ::step][solid].max(1) / filled[solid])
    highlights = max(float(levels[int(0.95 * len(levels))]), 1e-6) if len(levels) else 1.0
    darkness = np.interp(highlights, TUNING.dark, [1, 0])
    return float(min(TUNING.highlight / highlights, TUNING.most_brightening) ** darkness)
