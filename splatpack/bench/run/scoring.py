"""Scoring many decoded scenes against one source, whose pictures are rendered once."""

from __future__ import annotations

import io
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from splatpack.errors import OptionError
from splatpack.formats.registry import open_source
from splatpack.jobs.compare import LEAST_COVERAGE, judging_views
from splatpack.jobs.comparison import Score
from splatpack.jobs.excerpt import held_if_small
from splatpack.render.camera import Camera
from splatpack.render.images import to_bytes
from splatpack.render.streaming import render_source
from splatpack.source import Source

_PICTURE_WIDTH, _PICTURE_HEIGHT = 800, 600


@dataclass(frozen=True)
class Verdict:
    count: int
    score: Score
    worst_psnr: float
    picture: bytes


class Judge:
    """Gives the figures of `splatpack compare`. The source's pictures wait in `folder`."""

    def __init__(
        self, ply: Path, name: str, cameras: Sequence[Camera] | None, views: int, folder: Path
    ) -> None:
        self._folder = folder
        with open_source(ply) as opened:
            source = held_if_small(opened)
            generated, self._near = judging_views(source, 0 if cameras else views)
            self._cameras = list(cameras or generated)
            details, seen = [], 0.0
            for number, canvas in enumerate(render_source(source, self._cameras, self._near)):
                np.save(folder / f"view{number}.npy", canvas.image)
                details.append(float(np.abs(np.diff(canvas.image[::4], axis=1)).mean()))
                seen = max(seen, 1 - float(canvas.transmittance.min()))
        if seen < LEAST_COVERAGE:
            raise OptionError(f"{name}: the cameras see none of it, so that no loss would show")
        self._shown = int(np.argmax(details))
        self.picture = _webp(np.load(folder / f"view{self._shown}.npy"))
        """The source in the view with the most detail."""

    def judge(self, decoded: Path) -> Verdict:
        scores, picture = [], b""
        with open_source(decoded) as source:
            for number, image in enumerate(self._images(source)):
                scores.append(Score.between("", np.load(self._folder / f"view{number}.npy"), image))
                picture = _webp(image) if number == self._shown else picture
            return Verdict(
                source.header.count, Score.pooled("", scores), min(s.psnr for s in scores), picture
            )

    def _images(self, source: Source) -> Iterator[np.ndarray]:
        return (canvas.image for canvas in render_source(held_if_small(source), self._cameras, self._near))


def _webp(image: np.ndarray) -> bytes:
    """The middle of a picture, neither scaled nor lossy: either would hide what a codec did."""
    top, left = max(0, (len(image) - _PICTURE_HEIGHT) // 2), max(0, (image.shape[1] - _PICTURE_WIDTH) // 2)
    file, middle = io.BytesIO(), image[top : top + _PICTURE_HEIGHT, left : left + _PICTURE_WIDTH]
    Image.fromarray(to_bytes(middle)).save(file, "webp", lossless=True, method=1, quality=25)
    return file.getvalue()
