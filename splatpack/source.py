"""A scene as a header and a run of blocks: what readers give and writers take."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar

import numpy as np

from splatpack.runtime.threads import imap
from splatpack.scene import Metadata, Splats

R = TypeVar("R")
Part = Callable[[], Splats]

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
        return imap(lambda part: function(part()), self.parts())

    def blocks(self) -> Iterator[Splats]:
        """The scene, a block at a time."""
        return self.map(lambda block: block)

    def read(self) -> Splats:
        """The whole scene in memory."""
        header = self.header
        scene = Splats.empty(header.count, header.sh_degree, header.meta)
        scene.extras.update({name: np.empty(header.count, dtype) for name, dtype in header.extras.items()})

        def placed() -> Iterator[tuple[Splats, Splats]]:
            start = 0
            for block in self.blocks():
                yield scene[start : start + len(block)], block
                start += len(block)

        def copy(pair: tuple[Splats, Splats]) -> None:
            target, block = pair
            for into, array in zip(target.arrays, block.arrays, strict=True):
                into[...] = array
            for name, column in target.extras.items():
                column[...] = block.extras[name]

        for _ in imap(copy, placed()):
            pass
        return scene

    def close(self) -> None:  # noqa: B027 (most sources hold nothing open)
        """Release files and scratch space."""

    def __enter__(self) -> Source:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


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
