"""The native format, `.spk`. docs/spk-format.md specifies it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from splatpack.formats.base import WriteReport
from splatpack.formats.spk.reader import SpkSource
from splatpack.formats.spk.salvage import salvage
from splatpack.runtime.inputs import InputFile
from splatpack.runtime.outputs import Output
from splatpack.runtime.resources import working_memory
from splatpack.runtime.threads import imap
from splatpack.scene import Splats
from splatpack.source import Source

if TYPE_CHECKING:
    from splatpack.codec.compose import Codec


def open_source(file: InputFile, *, partial: bool = False, box: Any = None) -> Source:
    """Open a `.spk`; with neither option, the result is a `SpkSource`.

    `partial` reads what is intact of a damaged file, or the scene that the first part of a
    level-of-detail file holds. `box` is the least and the greatest corner in world coordinates: only the
    splats whose centres lie in it are read, and only the blocks that touch it are fetched.
    """
    source = SpkSource(file, strict=not partial)
    if not partial and box is None:
        return source
    numbers, notes = salvage(source) if partial else (source.leaves.tolist(), [])
    cuts: dict[int, np.ndarray | Splats] = {}
    if box is not None:
        source.check_count(int(source.index["count"][numbers].sum()))
        numbers, cuts = _inside(source, numbers, box)
    return source.select(numbers, cuts, notes)


def write(
    source: Source,
    output: Output,
    *,
    preset: str | None = None,
    sh: str | None = None,
    codec: Codec | Mapping[str, Any] | None = None,
) -> WriteReport:
    """Write with a fixed preset ("lossless" unless given) or with a `Codec`, or its JSON.

    `sh` swaps the stage for the higher SH bands: "half", "8bit", "spz", "codebook:K" or "none".
    """
    from splatpack.formats.spk.encode import choose_codec, encode_source

    return encode_source(source, output, *choose_codec(preset, sh, codec))


def _inside(source: SpkSource, numbers: list[int], box: Any) -> tuple[list[int], dict[int, Any]]:
    """The blocks with splats in the box, and the `cuts` of those that reach out of it."""
    from splatpack.edit.filters import box_corners

    low, high = box_corners(box, source.header.meta.origin)
    bounds = source.index["bounds"]
    touches = np.all((bounds[:, 0] <= high) & (bounds[:, 1] >= low), axis=1)
    numbers = [number for number in numbers if touches[number]]
    _ = source.stages

    def cut(number: int) -> tuple[Splats, np.ndarray]:
        block = source.read_block(number)
        mask = np.all((block.positions >= low) & (block.positions <= high), axis=1)
        return block[mask], np.packbits(mask)

    # Only a lossless block can hold NaN positions, which its bounds leave out.
    within = np.all((bounds[:, 0] >= low) & (bounds[:, 1] <= high), axis=1)
    may_hold_nan = any(s.id == "lossless" and "positions" in s.attributes for s in source.stages)
    crossing = [number for number in numbers if may_hold_nan or not within[number]]
    cuts: dict[int, Any] = {}
    missed, room = set(), working_memory() // 8
    for number, (splats, mask) in zip(crossing, imap(cut, crossing), strict=True):
        room -= sum(array.nbytes for array in (*splats.arrays, *splats.extras.values()))
        cuts[number] = splats if room >= 0 else mask
        if not len(splats):
            missed.add(number)
    return [number for number in numbers if number not in missed], cuts
