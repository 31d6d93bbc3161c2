"""Reading SOG versions 1 to 3, bundled in a ZIP or loose in a folder."""

from __future__ import annotations

import posixpath
import threading
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from splatpack.errors import FormatError
from splatpack.formats.base import FileSource
from splatpack.formats.documents import Document, archive_errors, open_archive
from splatpack.formats.recognise import SOG_XT
from splatpack.formats.sog.blind import MAX_BLIND_IMAGES, read_fields
from splatpack.formats.sog.images import DECODING_BYTES, MAX_SPLATS, Pixels, decode_webp, images_at_once
from splatpack.formats.sog.model import PALETTE_COLUMNS, SogModel, full_codebook
from splatpack.runtime.inputs import InputFile
from splatpack.runtime.threads import available_threads, imap
from splatpack.scene import SH_COEFFICIENTS, Metadata, RenderMode, Splats
from splatpack.source import Fill, FillSource, Header, row_fills

MAX_PALETTE = 1 << 20
_MAX_META_BYTES = 1 << 24
_FREE_PALETTE_PIXELS = 1 << 21
_FREE_PIXELS = 1 << 24
_PIXELS_PER_BYTE = 64
"""Past `_FREE_PIXELS` in all, images this well compressed are a bomb: real ones take two bytes a pixel."""

_WIDTHS = [PALETTE_COLUMNS * count for count in SH_COEFFICIENTS]
_MODES: dict[str, RenderMode] = {"antialiased": "antialiased", "2dgs": "2dgs"}


def read_metadata(meta: Document) -> Metadata:
    """The keys that `meta.json` and `lod-meta.json` share."""
    model = meta.get("model", str, "antialiased" if meta.values.get("antialias") is True else "")
    return Metadata(_MODES.get(model, "default"), tuple(meta.items("comments", str, [])))


def check_pixels(file: InputFile, pixels: int, splats: int, stored: int) -> None:
    """Refuse images that would take far more decoding than their `stored` bytes account for."""
    if pixels > max(_FREE_PIXELS, _PIXELS_PER_BYTE * stored):
        raise file.error(
            f"promises {splats:,} splats in {stored:,} bytes of images, which no real scene does"
        )


class _Members:
    """The files of one SOG, by the names that its `meta.json` gives."""

    def __init__(self, file: InputFile) -> None:
        self._file, self._folder = file, ""
        self.archive = open_archive(file) if file.head(2) == b"PK" else None
        if self.archive is None:
            self.meta = Document.read(file, _MAX_META_BYTES)
            return
        names = [name for name in self.archive.namelist() if posixpath.basename(name) == "meta.json"]
        if not names:
            raise file.error("has no meta.json")
        self._folder = posixpath.dirname(min(names, key=len))
        self.meta = Document.parse(self.read("meta.json", _MAX_META_BYTES), self.error("meta.json"))

    def error(self, name: str) -> Callable[[str], FormatError]:
        return lambda cause: self._file.error(f"{repr(name)[1:-1][:80]}: {cause}")

    def stored_size(self, name: str) -> int:
        if self.archive is None:
            with self._file.sibling(name) as member:
                return member.size
        return self.archive.getinfo(self._path(name)).compress_size

    def read(self, name: str, limit: int) -> bytes:
        if self.archive is None:
            with self._file.sibling(name) as member:
                data = member.head(limit + 1)
        else:
            with archive_errors(self._file), self.archive.open(self._path(name)) as stream:
                data = stream.read(limit + 1)
        if len(data) > limit:
            raise self.error(name)(f"is over {limit:,} bytes, far more than it can need")
        return data

    def _path(self, name: str) -> str:
        path = posixpath.normpath(posixpath.join(self._folder, name))
        if self.archive is None or path not in self.archive.NameToInfo:
            raise self.error(name)("is not in the archive")
        return path


class SogSource(FileSource, FillSource):
    """The images are decoded when the first block is asked for, and kept until `close`."""

    def __init__(self, file: InputFile) -> None:
        super().__init__(file)
        self._members = _Members(file)
        self._lock = threading.Lock()
        self._pixels: list[Pixels] = []
        meta = self._members.meta
        if str(meta.values.get("format")).lower() == "sog-xt":
            raise file.error(f"is {SOG_XT}")
        version = meta.integer("version", 1)
        if version not in (1, 2, 3):
            raise file.error(f"is SOG version {version}; splatpack reads versions 1 to 3")
        if version == 1:
            count = int(next(iter(meta.child("means").items("shape", int)), -1))
            if not 0 <= count <= MAX_SPLATS:
                raise meta.fault("means.shape", "does not start with a possible count of splats")
        else:
            count = meta.integer("count", high=MAX_SPLATS)
        self._model = _read_model(meta, version)
        self._names = [*_files(meta, "means", 2), *(_files(meta, k)[0] for k in ("quats", "scales", "sh0"))]
        degree = 0
        if "shN" in meta:
            self._palette_name, labels = _files(meta, "shN", 2)
            self._names.append(labels)
            bands = meta.child("shN").integer("bands", 0, high=4)
            degree = bands or _WIDTHS.index(self._palette_image().shape[1])
        blind = meta.children("blind") if version == 3 else []
        if len(blind) > MAX_BLIND_IMAGES:
            raise meta.fault("blind", f"lists more than {MAX_BLIND_IMAGES} images")
        self._first_blind, self._fields = len(self._names), list(read_fields(blind))
        self._names += [_file_names(image, 1)[0] for image in blind]
        details = {"version": version, "bundled": self._members.archive is not None}
        if degree and "count" in meta.child("shN"):
            details["palette"] = meta.child("shN").integer("count", high=MAX_PALETTE)
        notes = ["Clamped opacities above 1."] if version == 3 and "opacity" in meta else []
        notes += ['Left out the "extras" JSON of meta.json.'] if meta.values.get("extras") else []
        extras = {field.name: field.dtype for field in self._fields}
        if len(extras) < len(self._fields):
            raise meta.fault("blind", "names a column twice")
        self.header = Header(count, degree, read_metadata(meta), extras, "sog", details, tuple(notes))
        images = {*self._names, self._palette_name} if degree else set(self._names)
        stored = sum(map(self._members.stored_size, sorted(images))) if count else 0
        self.pixel_count = count * len(self._names)
        check_pixels(file, self.pixel_count, count, stored)

    def fills(self) -> Iterator[tuple[int, Fill]]:
        return self.run_fills(0, self.header.count)

    def run_fills(self, first: int, count: int) -> Iterator[tuple[int, Fill]]:
        """`fills` for `count` rows from `first`, which must lie within the scene."""
        with self._lock:
            if count and not self._pixels:
                self._load()
        return row_fills(count, partial(self._fill, first))

    def close(self) -> None:
        for pixels in self._pixels:
            pixels.close()
        super().close()

    def _fill(self, first: int, start: int, block: Splats) -> None:
        pixels = [image.read(first + start, len(block)) for image in self._pixels]
        self._model.fill(pixels, block)
        if self.header.meta.mode == "2dgs":
            block.log_scales[:, 2] = -np.inf
        for field in self._fields:
            block.extras[field.name][...] = field.read(pixels[self._first_blind + field.image])

    def _load(self) -> None:
        count = self.header.count
        at_once = min(images_at_once(self.name, count, DECODING_BYTES), available_threads())
        if self.header.sh_degree:
            image, width = self._palette_image(), SH_COEFFICIENTS[self.header.sh_degree]
            if image.shape[1] != PALETTE_COLUMNS * width:
                raise self._members.error(self._palette_name)("is not as wide as shN.bands says")
            entries = image.reshape(-1, width, 4)[: self.header.details.get("palette"), :, :3]
            if len(entries) < self.header.details.get("palette", 0):
                raise self._members.error(self._palette_name)("holds fewer entries than shN.count says")
            self._model = replace(self._model, palette=entries.transpose(0, 2, 1))
        most = 2 * count + (1 << 20)

        def decode(name: str) -> Pixels:
            data = self._members.read(name, 5 * most)
            image = decode_webp(data, lambda w, h: count <= w * h <= most, self._members.error(name))
            pixels = Pixels(4 * count * len(self._names))
            pixels.append(image.reshape(-1, 4)[:count])
            return pixels.finish()

        self._pixels = list(imap(decode, self._names, ahead=at_once))

    def _palette_image(self) -> np.ndarray:
        name, rows = self._palette_name, MAX_PALETTE // PALETTE_COLUMNS
        data = self._members.read(name, 5 * rows * _WIDTHS[-1])
        most = max(_FREE_PALETTE_PIXELS, _PIXELS_PER_BYTE * len(data))

        def fits(width: int, height: int) -> bool:
            return width in _WIDTHS and height <= rows and width * height <= most

        return decode_webp(data, fits, self._members.error(name))


def _file_names(group: Document, count: int) -> list[str]:
    names = group.items("files", str)
    if len(names) < count:
        raise group.fault("files", f"lists fewer than {count} images")
    return names[:count]


def _files(meta: Document, key: str, count: int = 1) -> list[str]:
    return _file_names(meta.child(key), count)


def _read_model(meta: Document, version: int) -> SogModel:
    """All but the palette, which is an image."""
    low, high = (meta.child("means").numbers(key, 3, limit=88.73) for key in ("mins", "maxs"))
    palette, no_levels = np.empty((0, 3, 0), np.uint8), np.zeros(256, np.float32)
    if version > 1:
        sh_levels = _codebook(meta.child("shN")) if "shN" in meta else no_levels
        scales, colours = _codebook(meta.child("scales")), _codebook(meta.child("sh0"))
        return SogModel(version, low, high, scales, colours, sh_levels, palette)
    colours = _ramps(meta.child("sh0"), 4)
    sh_levels = _ramps(meta.child("shN"), 1)[0] if "shN" in meta else no_levels
    return SogModel(
        1, low, high, _ramps(meta.child("scales"), 3), colours[:3], sh_levels, palette, colours[3]
    )


def _ramps(group: Document, channels: int) -> np.ndarray:
    return np.linspace(group.numbers("mins", channels), group.numbers("maxs", channels), 256, dtype="f4").T


def _codebook(group: Document) -> np.ndarray:
    entries = group.get("codebook", list)
    if not 1 <= len(entries) <= 256:
        raise group.fault("codebook", f"has {len(entries)} entries, not 256")
    # JSON has no -inf, so some writers leave null as the lowest level. The engine puts it one step down.
    missing = entries[0] is None and len(entries) > 1
    group.values["codebook"] = entries[missing:]
    levels = group.numbers("codebook", None, limit=3.403e38).clip(-3e38, 3e38)
    if missing:
        levels = np.insert(levels, 0, levels[0] + (levels[0] - levels[-1]) / 255)
    return full_codebook(levels.astype(np.float32))
