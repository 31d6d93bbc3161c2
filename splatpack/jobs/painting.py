"""Heat maps on a scene: a number for each splat, or each pixel's error against an original."""

from __future__ import annotations

import io
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from splatpack.errors import OptionError
from splatpack.formats.registry import SPK
from splatpack.jobs.scenes import Input
from splatpack.jobs.settings import CompressSettings
from splatpack.render.camera import Camera
from splatpack.render.images import heat_colours, to_bytes
from splatpack.render.streaming import render_source
from splatpack.runtime.report import format_size
from splatpack.scene import SH_C0, Splats
from splatpack.source import MemorySource, Source

_CLIPPED_SHARE = 0.01
"""The share of the splats beyond each end of the scale, so that outliers do not wash out the rest."""
_LOG_SCALE_SPREAD = 30
"""Values get a log scale where the top of the scale is this many times their median."""
_DARKEST = 0.15
"""Where on the heat scale the least value lies. At 0 it would be black, and vanish on a black background."""
_GHOST_BRIGHTNESS = 0.25
"""Of the grey scene under an error map."""
_NO_VALUE_GREY = 0.35


@dataclass(frozen=True)
class ColourScale:
    """What the colours of a painted picture stand for, from the darkest to white."""

    name: str
    low: float
    high: float
    logarithmic: bool = False

    @classmethod
    def fit(cls, name: str, values: np.ndarray) -> ColourScale:
        known = values[np.isfinite(values)]
        if not len(known):
            return cls(name, 0, 1)
        low, median, high = np.quantile(known, [_CLIPPED_SHARE, 0.5, 1 - _CLIPPED_SHARE]).tolist()
        if low >= 0 and high > _LOG_SCALE_SPREAD * median > 0:
            return cls(name, max(low, median * median / high), high, logarithmic=True)
        return cls(name, low, high) if high > low else cls(name, float(known.min()), float(known.max()))

    def colours(self, values: np.ndarray) -> np.ndarray:
        """(n, 3) in 0..1. NaN is grey."""
        warp: Any = np.log if self.logarithmic else np.asarray
        low, high, places = warp(self.low), warp(self.high), warp(values.clip(self.low, self.high))
        shares = np.nan_to_num((places - low) / (high - low or 1))
        return np.where(np.isnan(values)[:, None], _NO_VALUE_GREY, heat_colours(_lifted(shares)) / 255)


_ERROR_SCALE = ColourScale("error", 0, 0.05)
"""Fixed, so that pictures of different files can be compared. Its top is 13 levels of 255."""


@dataclass(frozen=True)
class Painting:
    """The scene that `render` draws, and what is painted on it."""

    source: Source
    scale: ColourScale | None = None
    original: Source | None = None
    """The scene to paint the error against."""
    notes: tuple[str, ...] = ()

    @classmethod
    def of(cls, source: Source, paint: Any, original: Source | None) -> Painting:
        """`paint` is None, "error", "bits", the name of an extra column, or a number for each splat."""
        name = paint if isinstance(paint, str) else "error" if paint is None and original else ""
        if (name == "error" and name not in source.header.extras) or original:
            if name != "error" or original is None:
                raise OptionError("--paint error goes with --against, which names the original scene")
            return cls(source, _ERROR_SCALE, original)
        if paint is None:
            return cls(source)
        if name == "bits" and name not in source.header.extras:
            bits, note = _default_bits(source)
            return cls(*_recoloured(source.read(), bits, name), notes=(note,))
        if name and name not in source.header.extras:
            choices = ", ".join(["error", "bits", *source.header.extras])
            raise OptionError(f"{source.name}: has no {name!r} to paint; choose from {choices}")
        scene = source.read()
        return cls(*_recoloured(scene, scene.extras[name] if name else paint, name))

    def pictures(self, cameras: Sequence[Camera], transparent: bool) -> Iterator[np.ndarray]:
        """Each camera's picture as uint8, with an alpha channel if `transparent`."""
        originals = render_source(self.original, cameras, 0) if self.original else None
        for canvas in render_source(self.source, cameras, 0):
            picture, clear = canvas.image, canvas.transmittance
            if originals:
                other = next(originals)
                picture, clear = _error_map(picture, other.image), np.minimum(clear, other.transmittance)
            if transparent:
                alpha = 1 - clear[..., None]
                picture = np.dstack([picture / np.maximum(alpha, 1e-6), alpha])
            yield _with_legend(picture, self.scale) if self.scale else to_bytes(picture)


def _default_bits(source: Source) -> tuple[np.ndarray, str]:
    """What `compress` spends on each splat at its defaults, and a sentence that says so."""
    from splatpack.jobs.compress import compress_input

    with Input(source) as scene:
        report = compress_input(scene, io.BytesIO(), SPK.name, False, CompressSettings(per_splat=True))
    assert report.splats is not None
    size = format_size(report.size)
    return report.splats.total_bits, f"The bits are those of a new .spk at the default quality, of {size}."


def _recoloured(scene: Splats, values: Any, name: str) -> tuple[Source, ColourScale]:
    """The scene with each splat in the colour of its value, from every direction."""
    numbers = np.asarray(values)
    if numbers.shape != (len(scene),) or numbers.dtype.kind not in "biuf":
        wanted = f"a number for each of the {len(scene):,} splats"
        raise OptionError(f"--paint needs {wanted}, not {numbers.dtype} of shape {numbers.shape}")
    scale = ColourScale.fit(name, numbers := numbers.astype(float))
    colours = (scale.colours(numbers) - 0.5) / SH_C0
    return MemorySource(scene.replace(sh_dc=colours, sh_rest=scene.sh_rest[..., :0])), scale


def _error_map(picture: np.ndarray, original: np.ndarray) -> np.ndarray:
    """Each pixel's largest channel error on `_ERROR_SCALE`, over a dim grey copy of the picture."""
    heat = heat_colours(abs(picture - original).max(2) / _ERROR_SCALE.high)
    ghost = _GHOST_BRIGHTNESS * picture.mean(2, keepdims=True)
    return 1 - (1 - ghost) * (1 - heat / np.float32(255))


def _with_legend(picture: np.ndarray, scale: ColourScale) -> np.ndarray:
    """An RGB or RGBA picture as uint8, with the scale in its lower left corner."""
    from PIL import Image, ImageDraw

    image = Image.fromarray(to_bytes(picture))
    unit = max(10, min(image.size) // 40)
    width, left, top = min(20 * unit, max(2, image.width - 2 * unit)), unit, image.height - 2 * unit
    pen = ImageDraw.Draw(image)
    pen.rectangle((left - unit // 2, top - 2 * unit, left + width + unit // 2, top + 3 * unit // 2), "black")
    ramp = np.linspace(0, 1, width)
    bar = heat_colours(ramp if scale is _ERROR_SCALE else _lifted(ramp))
    image.paste(Image.fromarray(np.tile(bar, (unit, 1, 1))), (left, top))
    name = f"{scale.name[:24]}{' (log)' * scale.logarithmic}"
    for x, anchor, text in (0, "ld", f"{scale.low:.3g}"), (0.5, "md", name), (1, "rd", f"{scale.high:.3g}"):
        pen.text((left + x * width, top - 2), text, "white", anchor=anchor, font_size=unit)
    return np.asarray(image)


def _lifted(shares: np.ndarray) -> np.ndarray:
    return _DARKEST + (1 - _DARKEST) * shares
