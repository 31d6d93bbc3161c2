"""A scene as a header and a run of blocks: what readers give and writers take."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar

import numpy as np

from splatpack.runtime.allocation import reuse_freed_blocks
from splatpack.runtime.progress import task
from splatpack.runtime.threads import imap
from splatpack.scene import NORMALS, Metadata, Splats

R = TypeVar("R")
Part = Callable[[], Splats]
Fill = Callable[[Splats], None]

PART_ROWS = 1 << 14
"""Rows per block where a format leaves the choice: a degree-3 block then stays in the CPU's cache."""


@dataclass(frozen=True)
class Header:
    """What is known of a scene before any splat is read."""

    count: int
    sh_degree: int
    meta: Metadata = field(default_factory=Metadata)
    extras: dict[str, np.dtype] = field(default_factory=dict)
    format: str = "memory"
    details: dict[str, Any] = field(default_factory=dict)
    """Facts particular to the format, such as its version, as JSON values."""
    notes: tuple[str, ...] = ()
    """What the reader assumed or left out."""

    def allocate(self, count: int) -> Splats:
        """Uninitialised arrays for `count` rows of this scene, extra columns included."""
        block = Splats.empty(count, self.sh_degree, self.meta)
        block.extras.update({name: np.empty(count, dtype) for name, dtype in self.extras.items()})
        return block


def row_bytes(header: Header) -> int:
    """What one splat takes in memory."""
    row = header.allocate(1)
    return sum(array.nbytes for array in (*row.arrays, *row.extras.values()))


class Source(ABC):
    """A scene that can be read any number of times, block by block. Close it, or use it in `with`."""

    header: Header
    name: str = "scene"

    @abstractmethod
    def parts(self) -> Iterator[Part]:
        """One function per block, in row order, holding `header.count` rows in all.

        The functions may run in any order, on any thread. The iterator itself runs on one thread, and
        does only what must be done in sequence. Where blocks end depends on the file alone.
        """

    def map(self, function: Callable[[Splats], R]) -> Iterator[R]:
        """`function` of each block, in order. A block is decoded and used on one of the pool's threads."""
        reuse_freed_blocks()
        return imap(lambda part: function(part()), self.parts())

    def tracked_map(self, label: str, function: Callable[[Splats], R]) -> Iterator[R]:
        """`map` under a progress bar."""
        with task(label, self.header.count) as advance:
            for count, result in self.map(lambda block: (len(block), function(block))):
                yield result
                advance(count)

    def blocks(self) -> Iterator[Splats]:
        """The scene, a block at a time."""
        return self.map(lambda block: block)

    def fills(self) -> Iterator[tuple[int, Fill]]:
        """For each block, its row count and a function that puts it into arrays of that length."""
        for block in self.blocks():
            yield len(block), partial(copy_splats, block)

    def read(self) -> Splats:
        """The whole scene in memory. Normals that are all zero are left out."""
        reuse_freed_blocks()
        scene = self.header.allocate(self.header.count)

        def placed() -> Iterator[Callable[[], None]]:
            start = 0
            for count, fill in self.fills():
                yield partial(fill, scene[start : start + count])
                start += count

        for _ in imap(lambda fill: fill(), placed()):
            pass
        if not any(scene.extras[name].view(np.uint8).any() for name in NORMALS if name in scene.extras):
            return scene.replace(extras={k: v for k, v in scene.extras.items() if k not in NORMALS})
        return scene

    def close(self) -> None:  # noqa: B027 (most sources hold nothing open)
        """Release files and scratch space."""

    def __enter__(self) -> Source:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def copy_splats(block: Splats, target: Splats) -> None:
    """Overwrite the arrays and extra columns of `target`, which has as many rows and SH bands as `block`."""
    for into, array in zip(target.arrays, block.arrays, strict=True):
        into[...] = array
    for name, column in target.extras.items():
        column[...] = block.extras[name]


class FillSource(Source):
    """A source that decodes into arrays that it is given, so that `read` copies nothing."""

    @abstractmethod
    def fills(self) -> Iterator[tuple[int, Fill]]:
        """As `Source.fills`, under the rules of `Source.parts`."""

    def parts(self) -> Iterator[Part]:
        def part(count: int, fill: Fill) -> Splats:
            block = self.header.allocate(count)
            fill(block)
            return block

        return (partial(part, count, fill) for count, fill in self.fills())


def row_fills(count: int, fill: Callable[[int, Splats], None]) -> Iterator[tuple[int, Fill]]:
    """`fills` for a file whose rows can be reached directly, by `fill(first_row, target)`."""
    for start in range(0, count, PART_ROWS):
        yield min(PART_ROWS, count - start), partial(fill, start)


class MemorySource(Source):
    """A `Splats` seen as a source. Its blocks are views."""

    def __init__(self, scene: Splats) -> None:
        self.scene = scene
        extras = {name: column.dtype for name, column in scene.extras.items()}
        self.header = Header(len(scene), scene.sh_degree, scene.meta, extras)

    def parts(self) -> Iterator[Part]:
        for start in range(0, len(self.scene), PART_ROWS):
            yield partial(self.scene.__getitem__, slice(start, start + PART_ROWS))

    def read(self) -> Splats:
        return self.scene
