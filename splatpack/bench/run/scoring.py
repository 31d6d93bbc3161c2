"""Scoring many decoded scenes against one source and its photos, which are rendered and read once."""

from __future__ import annotations

import io
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from splatpack.bench.output.rows import Row
from splatpack.bench.plan.scenes import BenchScene
from splatpack.errors import OptionError
from splatpack.formats.reading import open_source
from splatpack.jobs.compare import LEAST_COVERAGE, judging_views
from splatpack.jobs.comparison import PhotoScore, Score
from splatpack.jobs.excerpt import held_if_small
from splatpack.jobs.judging import ViewFinder, Weakest
from splatpack.jobs.opening import opening_orbit
from splatpack.render.images import to_bytes
from splatpack.render.perceptual import Lpips
from splatpack.render.streaming import render_source
from splatpack.runtime.allocation import release_freed_blocks
from splatpack.source import Source

_PICTURE_SIZE = _PICTURE_WIDTH, _PICTURE_HEIGHT = 800, 600


class Scorer:
    """Gives the figures of `splatpack compare`. The source's renders and the photos wait in `folder`.

    LPIPS is slow, so with photos it is measured only against them.
    """

    def __init__(self, scene: BenchScene, ply: Path, views: int, lpips: Lpips | None, folder: Path) -> None:
        self._folder, self._lpips, self._has_photos = folder, lpips, bool(scene.photos)
        self._ply, self._generated = ply, not scene.cameras
        details, against_photos, coverage = [], [], 0.0
        for number, photo in enumerate(scene.photos):
            np.save(folder / f"photo{number}.npy", to_bytes(photo.read()))
        with open_source(ply) as opened:
            source = held_if_small(opened)
            generated, self._near = judging_views(source, 0 if scene.cameras else views)
            self._cameras = scene.cameras or generated
            for number, canvas in enumerate(render_source(source, self._cameras, self._near)):
                np.save(folder / f"view{number}.npy", canvas.image)
                np.save(folder / f"clear{number}.npy", canvas.transmittance)
                details.append(float(np.abs(np.diff(canvas.image[::4], axis=1)).mean()))
                coverage = max(coverage, 1 - float(canvas.transmittance.min()))
                against_photos += self._against_photo(number, canvas.image)
            # Generated views are made to find faults, from any side. They are not the ones to show first.
            self._opening = None if scene.cameras else opening_orbit(source).camera(_PICTURE_SIZE)
            opening = self._opening_picture(source)
        if coverage < LEAST_COVERAGE:
            raise OptionError(f"{scene.name}: the cameras see none of it, so that no loss would show")
        self._shown = int(np.argmax(details)) if scene.cameras else None
        self.picture = opening or _webp(np.load(folder / f"view{self._shown}.npy"))
        """The source from the given camera that shows the most detail, or else in its opening view."""
        self.photos = PhotoScore.mean("source", against_photos) if against_photos else None
        """The source's own score."""

    def score(self, decoded: Path, row: Row) -> bytes:
        """Fill in the row's count and scores, and return its picture."""
        scores, against_photos, picture = [], [], b""
        lpips, weakest = None if self._has_photos else self._lpips, Weakest(not self._generated, self._near)
        with open_source(decoded) as opened:
            source = held_if_small(opened)
            for number, canvas in enumerate(render_source(source, self._cameras, self._near)):
                original, clear = (
                    np.load(self._folder / f"{kind}{number}.npy") for kind in ("view", "clear")
                )
                weakest.add(
                    self._cameras[number], SimpleNamespace(image=original, transmittance=clear), canvas
                )
                scores.append(Score.between("", original, canvas.image, lpips))
                against_photos += self._against_photo(number, canvas.image)
                picture = _webp(canvas.image) if number == self._shown else picture
            picture = self._opening_picture(source) or picture
            row.count = source.header.count
            if self._generated:
                self._search(source, weakest)
        total = Score.pooled("", scores)
        row.psnr, row.ssim, row.lpips = total.psnr, total.ssim, total.lpips
        row.worst_psnr, row.worst_view = weakest.psnr, weakest.view
        row.photos = PhotoScore.mean("", against_photos) if against_photos else None
        return picture

    def _search(self, decoded: Source, weakest: Weakest) -> None:
        with open_source(self._ply) as opened:
            source = held_if_small(opened)
            if cameras := ViewFinder(source, len(self._cameras)).weak_spots(decoded):
                release_freed_blocks()
                renders = (render_source(own, cameras, self._near) for own in (source, decoded))
                for camera, original, copy in zip(cameras, *renders, strict=True):
                    weakest.add(camera, original, copy)

    def _opening_picture(self, source: Source) -> bytes:
        """Empty if the scene has cameras."""
        if self._opening is None:
            return b""
        (canvas,) = render_source(source, [self._opening], 0)
        return _webp(canvas.image)

    def _against_photo(self, number: int, image: np.ndarray) -> list[Score]:
        """One score, or none if the scene has no photos."""
        if not self._has_photos:
            return []
        photo = np.load(self._folder / f"photo{number}.npy")
        return [Score.against_photo(self._cameras[number].name, image, photo, self._lpips)]


def _webp(image: np.ndarray) -> bytes:
    """The middle of a picture, neither scaled nor lossy: either would hide what a codec did."""
    from PIL import Image

    top, left = max(0, (len(image) - _PICTURE_HEIGHT) // 2), max(0, (image.shape[1] - _PICTURE_WIDTH) // 2)
    file, middle = io.BytesIO(), image[top : top + _PICTURE_HEIGHT, left : left + _PICTURE_WIDTH]
    Image.fromarray(to_bytes(middle)).save(file, "webp", lossless=True, method=1, quality=25)
    return file.getvalue()
