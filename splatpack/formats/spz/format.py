"""Niantic's SPZ: each attribute in a compressed stream of its own. Reads versions 1 to 4.

On paper SPZ is in RUB axes, but most converters store a PLY's RDF values unchanged, and nothing in an
untagged file tells which. So nothing is turned unless the file has the axes extension, or the caller asks.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import numpy as np

from splatpack.formats.base import FileSource
from splatpack.formats.spz import layout as spz
from splatpack.formats.spz.container import SpzContainer
from splatpack.formats.spz.values import ATTRIBUTE_OF, unpack_stream, unpack_streams
from splatpack.formats.spz.writer import axes_turn, write
from splatpack.runtime.allocation import reuse_freed_blocks
from splatpack.runtime.inputs import InputFile
from splatpack.scene import Metadata, Splats
from splatpack.source import PART_ROWS, Fill, FillSource, Header, Source, copy_splats

__all__ = ["SpzSource", "open_source", "write"]


def open_source(file: InputFile, *, axes: str | None = None) -> Source:
    """`axes`, such as "RUB", says what the file holds, whatever its tag. The scene is turned to RDF."""
    return SpzSource(file, 0, file.size, axes)


class SpzSource(FileSource, FillSource):
    """The SPZ data in a range of a file."""

    def __init__(self, file: InputFile, offset: int, length: int, axes: str | None = None) -> None:
        super().__init__(file)
        self._container = container = SpzContainer(file, offset, length)
        extensions, notes = dict(container.extensions), []
        tag = int.from_bytes(extensions.pop(spz.AXES_EXTENSION, b"")[:4], "little")
        if axes is None and tag:
            if tag > len(spz.AXES):
                raise file.error(f"is tagged with the unknown axes {tag}")
            axes = spz.AXES[tag - 1]
        self._turn = axes_turn(axes or "RDF", "RDF")
        if self._turn:
            notes.append(f"Turned the scene from the file's {axes} axes to RDF.")
        if extensions:
            notes.append(
                f"Skipped SPZ extensions ({', '.join(f'0x{kind:08X}' for kind in list(extensions)[:8])})."
            )
        self.stored = count = container.count
        """The rows in the file, a tree's merged splats among them."""
        if container.leaves is not None:
            count = int(np.count_nonzero(container.leaves))
            notes.append(f"Skipped the {container.count - count:,} merged splats of a level-of-detail tree.")
        meta = Metadata(
            "antialiased" if container.flags & spz.ANTIALIASED else "default", axes=axes and "RDF"
        )
        details = {"version": container.version, "fractional_bits": container.fractional_bits}
        self.header = Header(count, container.sh_degree, meta, {}, "spz", details, tuple(notes))

    def sections(self) -> dict[str, int]:
        """Where the file's bytes go, as in `WriteReport.sections`. Unpacks versions 1 to 3 to find out."""
        sizes = self._container.stored_sizes()
        return {**sizes, "other": self.file.size - sum(sizes.values())}

    def read(self) -> Splats:
        container = self._container
        if self._turn or container.leaves is not None:
            return super().read()
        reuse_freed_blocks()
        scene = self.header.allocate(self.header.count)

        def decode(name: str, start: int, codes: np.ndarray) -> None:
            out = getattr(scene, ATTRIBUTE_OF[name])[start : start + len(codes)]
            unpack_stream(name, codes, container.version, container.fractional_bits, out)

        container.unpack(decode)
        return scene

    def fills(self) -> Iterator[tuple[int, Fill]]:
        leaves = self._container.leaves
        for number, streams in enumerate(self._container.blocks(PART_ROWS)):
            if leaves is not None:
                keep = leaves[number * PART_ROWS : (number + 1) * PART_ROWS]
                streams = {name: stream[keep] for name, stream in streams.items()}
                # In such a tree the alpha bytes run from 0 to 2.
                doubled = 2 * streams["opacity"].astype(np.uint16)
                streams["opacity"] = np.minimum(doubled, 255).astype(np.uint8)
            if count := len(streams["opacity"]):
                yield count, partial(self._fill, streams)

    def _fill(self, streams: dict[str, np.ndarray], block: Splats) -> None:
        unpack_streams(streams, self._container.version, self._container.fractional_bits, block)
        if self._turn:
            copy_splats(self._turn(block), block)
