"""The main job from end to end, on a generated scene."""

from __future__ import annotations

import itertools
import os
from dataclasses import dataclass
from typing import Annotated

import numpy as np

from splatpack.api import compress, write
from splatpack.demo.generate import demo_cameras, demo_scene
from splatpack.errors import OptionError
from splatpack.jobs.compare import compare
from splatpack.jobs.comparison import Comparison
from splatpack.jobs.options import Force
from splatpack.jobs.reports import CompressReport
from splatpack.jobs.settings import CompressSettings
from splatpack.render.camera_files import save_cameras
from splatpack.render.images import encode_image, error_image, to_bytes
from splatpack.runtime.locations import join
from splatpack.runtime.options import Option
from splatpack.runtime.outputs import Output, check_output
from splatpack.runtime.report import Report, Table

_FOLDER = "splatpack-demo"
_FILES = ("scene.ply", "cameras.json", "scene.spk", "comparison.png")
_TRAINING_VIEWS, _TEST_VIEWS = 48, 8


@dataclass
class DemoReport(Report):
    scene: str
    cameras: str
    picture: str
    """The source, the compressed scene and their difference, in the worst test view."""
    compression: CompressReport
    comparison: Comparison

    @property
    def psnr(self) -> float:
        return self.comparison.psnr

    @property
    def notes(self) -> list[str]:
        return self.compression.notes

    def tables(self) -> list[Table]:
        scores, packed = self.comparison, self.compression
        tested = f"{scores.psnr:.1f} dB PSNR and {scores.ssim:.4f} SSIM from {len(scores.views)} new cameras"
        facts = [("scene", self.scene), *packed.facts(), ("tested", tested)]
        shown = [
            ("picture", f"{self.picture}: source, compressed and their difference, in the worst view"),
            ("to fly round", f"splatpack view {self.scene} {packed.output}"),
            ("your own", "splatpack compress YOUR_SCENE.ply"),
        ]
        return [Table(facts), *packed.tables()[1:], Table(shown)]


def run_demo(
    folder: str | None = None,
    count: Annotated[int, Option("N", "Splats in the scene.", flags=["--splats"])] = 120_000,
    quality: Annotated[float | None, Option("DB", "As for compress.")] = None,
    force: Force = False,
) -> DemoReport:
    """Without a folder or `force`, the files go to a new folder in the working one."""
    if count < 1:
        raise OptionError(f"--splats must be at least 1, not {count}")
    CompressSettings(quality=quality)  # Refuses a bad value before any file is written.
    folder = folder or (_FOLDER if force else _unused_folder())
    master, poses, packed, picture = paths = [join(folder, name) for name in _FILES]
    for path in paths:
        check_output(path, force)
    write(master, demo_scene(count), force=force)
    save_cameras(poses, demo_cameras(_TRAINING_VIEWS), force)
    compression = compress(master, packed, quality=quality, cameras=poses, force=force)
    comparison = compare(master, packed, demo_cameras(_TEST_VIEWS, seed=1))
    assert isinstance(comparison, Comparison)
    panels = [*comparison.worst_images, error_image(*comparison.worst_images)]
    with Output(picture, force) as output:
        output.file.write(encode_image(np.hstack([to_bytes(panel) for panel in panels])))
    return DemoReport(master, poses, picture, compression, comparison)


def _unused_folder() -> str:
    names = itertools.chain([_FOLDER], (f"{_FOLDER}-{number}" for number in itertools.count(2)))
    return next(name for name in names if not os.path.lexists(name))
