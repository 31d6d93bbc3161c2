"""How a scene shows in Jupyter. `Splats` reaches this through `runtime.notebook`."""

from __future__ import annotations

import html

import numpy as np

from splatpack.jobs.opening import opening_orbit
from splatpack.render.images import encode_image
from splatpack.render.streaming import render_source
from splatpack.runtime.report import Table, data_url
from splatpack.scene import ATTRIBUTES, Splats
from splatpack.source import MemorySource

_PICTURE_SIZE = (480, 360)
_SAMPLE_ROWS = 1 << 14


def scene_html(scene: Splats) -> str:
    """A heading, a picture of the scene, and its attributes' ranges."""
    heading = f"<p><b>{html.escape(repr(scene).strip('<>'))}</b></p>"
    if not len(scene):
        return heading
    sample = scene[:: 1 + len(scene) // _SAMPLE_ROWS]
    arrays = [(name, getattr(scene, name), getattr(sample, name)) for name in ATTRIBUTES]
    arrays += [(name, column, sample.extras[name]) for name, column in scene.extras.items()]
    rows = [(name, str(whole.shape), *_percentiles(part)) for name, whole, part in arrays]
    table = Table(rows, ("", "shape", "1%", "median", "99%")).html()
    return f'{heading}<div style="display:flex;flex-wrap:wrap;gap:1em">{_picture(scene)}{table}</div>'


def _percentiles(values: np.ndarray) -> list[str]:
    values = values[values == values].astype(np.float64)
    if not values.size:
        return [""] * 3
    return [f"{value:.3g}" for value in np.percentile(values, [1, 50, 99], method="nearest")]


def _picture(scene: Splats) -> str:
    source = MemorySource(scene)
    (canvas,) = render_source(source, [opening_orbit(source).camera(_PICTURE_SIZE)], 0)
    url = data_url(encode_image(canvas.image, "jpeg"), "image/jpeg")
    return f'<img alt="The scene" width="{_PICTURE_SIZE[0]}" src="{url}">'
