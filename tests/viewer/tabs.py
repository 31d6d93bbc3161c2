"""Driving the viewer's page."""

import io
import re

import numpy as np
from PIL import Image

import splatpack

SIZE = (320, 240)
TIMEOUT_MS = 120_000


class Tab:
    """A browser tab that records the ranges that it asks for, and whatever its scripts throw or log."""

    def __init__(self, browser, size=SIZE, **options):
        self.size, self.ranges, self.faults = size, [], []
        self.page = browser.new_page(viewport={"width": size[0], "height": size[1]}, **options)
        self.page.set_default_timeout(TIMEOUT_MS)
        self.page.on("pageerror", lambda error: self.faults.append(str(error)))
        self.page.on("console", lambda line: line.type == "error" and self.faults.append(line.text))
        self.page.on("request", self._record)

    def _record(self, request):
        if match := re.fullmatch(r"bytes=(\d+)-(\d+)", request.headers.get("range", "")):
            self.ranges.append(range(int(match[1]), int(match[2]) + 1))

    def open(self, url):
        self.page.goto(url)
        return self.settle()

    def run(self, expression, value=None):
        """JavaScript in which `v` is the viewer."""
        return self.page.evaluate(
            f"async (value) => {{ const v = await viewer; return {expression}; }}", value
        )

    def settle(self):
        late = f"new Promise((_, fail) => setTimeout(fail, {TIMEOUT_MS}, new Error('it never settled')))"
        self.run(f"Promise.race([v.settled(), {late}])")
        return self

    def look(self, **pose):
        self.run("void (v.pose = value)", {name: np.asarray(part).tolist() for name, part in pose.items()})
        return self.settle()

    def pose(self):
        return {name: np.array(part) for name, part in self.settle().run("v.pose").items()}

    def camera(self, size=None):
        pose, size = self.pose(), size or self.size
        fov = 2 * np.degrees(np.arctan(np.tan(np.radians(pose["fov"]) / 2) * size[1] / min(size)))
        near = np.linalg.norm(pose["eye"] - pose["target"]) / 25
        return splatpack.Camera.look_at(pose["eye"], pose["target"], pose["up"], size, fov, near=near)

    def picture(self):
        """The canvas alone, as (height, width, 3) in 0..1."""
        shot = self.page.screenshot(style=".chrome, #error { display: none !important; }")
        return np.asarray(Image.open(io.BytesIO(shot)).convert("RGB")) / 255

    def likeness(self, scene, background=0):
        """The PSNR of the picture against our renderer's."""
        expected = splatpack.Renderer(scene).render(self.camera(), background)
        assert psnr(expected, background) < 22, "the scene is hardly in view"
        return psnr(self.picture(), expected)


def psnr(first, second):
    return -10 * np.log10(np.mean((first - second) ** 2) + 1e-12)
