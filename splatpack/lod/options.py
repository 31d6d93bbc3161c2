"""What a user may choose of a tree of levels. It imports nothing heavy."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from numbers import Integral

from splatpack.errors import OptionError
from splatpack.runtime.amounts import share_or_count

MOST_LEVELS = 31
"""Coarse ones. Halving so often leaves one splat of the largest scene."""
FEWEST_CHUNK_SPLATS = 256


@dataclass(frozen=True)
class TreeOptions:
    """Each field that is left out follows the container."""

    levels: tuple[float | int, ...] | None = None
    """The coarse levels, finest first: a float is a share of the finest level's splats, an int a count."""
    chunk_splats: int | None = None
    """The most splats in a block, part or tile."""
    environment: bool = False
    """Whether the sky is set apart from the tree, to be drawn at every level."""

    def __post_init__(self) -> None:
        size = self.chunk_splats
        if size is not None and not (isinstance(size, Integral) and size >= FEWEST_CHUNK_SPLATS):
            raise OptionError(f"--chunk-splats is a whole number from {FEWEST_CHUNK_SPLATS} up, not {size!r}")
        if len(self.levels or ()) > MOST_LEVELS:
            raise OptionError(f"--levels takes at most {MOST_LEVELS} levels")
        for kind in float, int:
            if any(a <= b for a, b in pairwise(n for n in self.levels or () if isinstance(n, kind))):
                raise OptionError("--levels goes from fine to coarse, as in 50%,25%,12.5%")

    def counts(self, finest: int) -> list[int]:
        """The splats in each of `levels`, where the finest level has so many."""
        return [n if isinstance(n, int) else round(n * finest) for n in self.levels or ()]

    def notes(self, built: int) -> list[str]:
        """What to say when so many coarse levels could be built."""
        if missing := max(len(self.levels or ()) - built, 0):
            return [
                f"Left out {missing} of --levels: no smaller than the one before, or too small for its cells."
            ]
        return []


def parse_levels(given: str | Sequence[str | float] | None) -> tuple[float | int, ...] | None:
    """From text such as "50%,25%,100k", or a list of such items or of numbers. A leading 100% is implied."""
    if given is None:
        return None
    items = given.split(",") if isinstance(given, str) else given if isinstance(given, Sequence) else [given]
    levels = [_level(item) for item in items]
    return tuple(levels[1:] if levels and levels[0] == 1 and isinstance(levels[0], float) else levels)


def _level(item: str | float) -> float | int:
    if (amount := share_or_count(item)) is None:
        raise OptionError(f"--levels takes shares or counts, such as 50%,25%,100k, not {item!r}")
    return amount if isinstance(amount, int) else float(amount)
