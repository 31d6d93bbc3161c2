"""Sources that edit another source's blocks as they pass. Closing one closes the source beneath it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from splatpack.edit.transforms import moved
from splatpack.kernels.affine import AffineTransform
from splatpack.kernels.sh_rotation import axes_matrix
from splatpack.scene import Splats
from splatpack.source import Part, Source


def first_block(source: Source) -> Splats:
    """The first block that holds a splat, if there is one."""
    blocks = (part() for part in source.parts())
    return next(filter(len, blocks), source.header.allocate(0)).replace(meta=source.header.meta)


class MappedSource(Source):
    """Every block through `function`, which keeps its rows and changes the header alike for all blocks."""

    def __init__(self, source: Source, function: Callable[[Splats], Splats]) -> None:
        self._source, self._function, self.name = source, function, source.name
        edited = function(source.header.allocate(0))
        extras = {name: column.dtype for name, column in edited.extras.items()}
        self.header = replace(source.header, sh_degree=edited.sh_degree, meta=edited.meta, extras=extras)

    def parts(self) -> Iterator[Part]:
        return (partial(self._edit, part) for part in self._source.parts())

    def _edit(self, part: Part) -> Splats:
        return self._function(part().replace(meta=self._source.header.meta))

    def close(self) -> None:
        self._source.close()


class Selection:
    """Which rows of each block of a source stay, at one bit a row."""

    def __init__(self) -> None:
        self.bits: list[np.ndarray] = []
        self.lengths: list[int] = []
        self.counts: list[int] = []

    def append(self, mask: np.ndarray) -> None:
        self.bits.append(np.packbits(mask))
        self.lengths.append(len(mask))
        self.counts.append(int(np.count_nonzero(mask)))

    def mask(self, block: int) -> np.ndarray:
        return np.unpackbits(self.bits[block], count=self.lengths[block]).view(bool)

    def inverted(self) -> Selection:
        result = Selection()
        for block in range(len(self.bits)):
            result.append(~self.mask(block))
        return result

    def without(self, rows: np.ndarray) -> Selection:
        """This selection less `rows`: sorted row numbers among those that stay."""
        result, start = Selection(), 0
        for block, count in enumerate(self.counts):
            mask = self.mask(block)
            first, last = np.searchsorted(rows, [start, start + count])
            mask[np.flatnonzero(mask)[rows[first:last] - start]] = False
            result.append(mask)
            start += count
        return result


class SelectedSource(Source):
    """The selected rows. Blocks with none are never decoded."""

    def __init__(self, source: Source, selection: Selection) -> None:
        self._source, self._selection, self.name = source, selection, source.name
        self.header = replace(source.header, count=sum(selection.counts))

    def parts(self) -> Iterator[Part]:
        for block, part in enumerate(self._source.parts()):
            if count := self._selection.counts[block]:
                yield part if count == self._selection.lengths[block] else partial(self._select, part, block)

    def _select(self, part: Part, block: int) -> Splats:
        return part()[self._selection.mask(block)]

    def close(self) -> None:
        self._source.close()


class ChainedSource(Source):
    """Sources with the same SH degree, extra columns and metadata, one after another."""

    def __init__(self, sources: Sequence[Source]) -> None:
        self._sources, self.name = sources, " + ".join(source.name for source in sources)
        self.header = replace(sources[0].header, count=sum(source.header.count for source in sources))

    def parts(self) -> Iterator[Part]:
        return (part for source in self._sources for part in source.parts())

    def close(self) -> None:
        for source in self._sources:
            source.close()


def without_filter(source: Source) -> Source:
    """`source` with any `filter_3D` column fused into its splats, as merging them needs."""
    return MappedSource(source, Splats.fuse_filter) if "filter_3D" in source.header.extras else source


def in_axes(source: Source, axes: str) -> Source:
    """`source` turned from the axes of its tag, or from "RDF" if it has none, to `axes`."""
    meta = source.header.meta
    if (meta.axes or "RDF") == axes:
        return source
    turn = axes_matrix(meta.axes or "RDF", axes)
    x, y, z = (turn @ np.array(meta.origin) + 0.0).tolist()
    affine, turned = AffineTransform(turn), replace(meta, axes=axes, origin=(x, y, z))

    def turn_block(block: Splats) -> Splats:
        return moved(block, affine).replace(meta=turned)

    return MappedSource(source, turn_block)
