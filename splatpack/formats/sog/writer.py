"""Writing SOG versions 2 and 3.

`SogWriter` goes from a source to files in two passes over its blocks: one to fit the model, one to pack.
Code that chooses its own model, bytes or order uses `SogModel.pack` and `files.encode_records` instead.
"""

from __future__ import annotations

import copy
import io
import pickle
import weakref
from collections import deque
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from numbers import Integral, Real
from typing import IO

import numpy as np

from splatpack.edit.filters import log_sizes
from splatpack.errors import OptionError
from splatpack.formats.losses import Losses, Shifts, position_tolerance
from splatpack.formats.sog import blind as sog_blind
from splatpack.formats.sog import fit as sog_fit
from splatpack.formats.sog.blind import Field
from splatpack.formats.sog.files import ORDERS, Files, encode_records
from splatpack.formats.sog.images import ENCODING_BYTES, USUAL_EFFORT, check_effort, images_at_once
from splatpack.formats.sog.model import USUAL_VERSION, SogModel, from_log_domain, to_log_domain
from splatpack.formats.table import TableSource
from splatpack.kernels.centre_search import CentreIndex
from splatpack.kernels.checks import check_weights
from splatpack.kernels.clustering import MAX_CENTRES, Totals
from splatpack.runtime.locations import is_url
from splatpack.runtime.progress import task
from splatpack.runtime.resources import memory_budget, working_memory
from splatpack.runtime.scratch import scratch_file
from splatpack.runtime.spill import RecordTable
from splatpack.runtime.threads import available_threads, imap
from splatpack.scene import Metadata, Splats, is_passive
from splatpack.source import MemorySource, Source, row_bytes

COLOUR_ERROR = 5.0

_BATCH_ROWS = 1 << 16
_MOST_KEPT_BYTES = 1 << 28
_WEIGHT = "\0weight"


@dataclass(frozen=True)
class SogOptions:
    """See `splatpack.formats.sog.format.write`."""

    version: int = USUAL_VERSION
    palette_size: int | None = None
    colour_error: float | None = None
    effort: int = USUAL_EFFORT
    order: str = "morton"

    def __post_init__(self) -> None:
        if self.version not in (2, 3):
            raise OptionError(f"splatpack writes SOG versions 2 and 3, not {self.version!r}")
        size, error = self.palette_size, self.colour_error
        if size is not None and not (isinstance(size, Integral) and 1 <= size <= MAX_CENTRES):
            raise OptionError(f"a SOG palette has 1 to {MAX_CENTRES:,} entries, not {size!r}")
        if error is not None and not (isinstance(error, Real) and 0 <= float(error) <= 255):
            raise OptionError(f"the colour error is 0 to 255, not {error!r}")
        if self.order not in ORDERS:
            raise OptionError(f"the SOG order is one of {', '.join(ORDERS)}, not {self.order!r}")
        check_effort(self.effort)


def losses_of(source: Source, version: int, max_degree: int = 4) -> Losses:
    """The ledger for writing `source` in this version, with no more than `max_degree` SH bands."""
    most, keeps = (4, ["comments"]) if version == 3 else (3, [])
    label, modes = f"SOG version {version}", ("antialiased", "2dgs")
    return Losses(source, label, max_degree=min(most, max_degree), modes=modes, keeps=keeps)


class SogWriter:
    """Encodes the scene `like`, whole or in parts, and keeps one account of what is lost."""

    def __init__(self, like: Source, options: SogOptions) -> None:
        self.options, self._name, header = options, like.name, like.header
        wanted = {name: kind for name, kind in header.extras.items() if not is_passive(name)}
        wanted.pop("filter_3D", None)
        self._fields: list[Field] = sog_blind.plan_fields(wanted) if options.version == 3 else []
        kept = {field.name for field in self._fields}
        rest = copy.copy(like)
        rest.header = replace(header, extras={k: v for k, v in header.extras.items() if k not in kept})
        self._ledger = partial(losses_of, rest, options.version)
        self.losses = self._ledger()
        self.count = 0
        """Splats encoded so far."""
        self._coarsest = self._worst_colour = 0.0

    def notes(self) -> list[str]:
        notes = self.losses.notes() + precision_notes(self._coarsest)
        if self._worst_colour:
            notes.append(
                f"The SH palette is at its largest, and leaves a colour error of {self._worst_colour:.1f}."
            )
        return notes

    def encode(
        self, source: Source, meta: Metadata, weights: np.ndarray | None = None, clean: bool = True
    ) -> Files:
        """The files of one SOG, `meta.json` last. `weights` says how much each row of `source` matters.

        Without `clean`, the splats must have been through `self.losses.clean`.
        """
        count, options = source.header.count, self.options
        images_at_once(self._name, count, ENCODING_BYTES)
        if weights is not None:
            check_weights(weights, count)
        empty = Splats.empty(0, self.losses.sh_degree)
        blocks = _usable(source, self.losses if clean else None, weights, "Measuring")
        kept = None if _is_quicker_to_read_again(source) else _KeptBlocks()
        blocks = kept.keep(blocks, [_WEIGHT, *(field.name for field in self._fields)]) if kept else blocks
        scene = sog_fit.survey(((block, block.extras.get(_WEIGHT)) for block in blocks), count, empty)
        model = sog_fit.fit_model(scene, options.version)
        self._coarsest = max(self._coarsest, check_precision(scene, self.losses))
        target = options.colour_error
        target = (0.0 if options.palette_size else COLOUR_ERROR) if target is None else target
        centres = sog_fit.fit_palette(scene, options.palette_size or MAX_CENTRES, target)
        area_limit, count = scene.area_limit, scene.count
        del scene
        self.count += count

        with RecordTable(4 * (model.image_count + sog_blind.image_count(self._fields)), count) as table:
            losses = self._ledger() if clean else None
            blocks = kept.replay(count) if kept else _usable(source, losses, weights, "Packing")
            totals = self._pack(_batches(blocks), model, centres, area_limit, table)
            relabel = None
            if model.sh_degree and count:
                entries, mass, errors = totals.means()
                error = float(errors.sum() / mass.sum())
                order = sog_fit.palette_order(entries)
                model = sog_fit.with_palette(model, entries[order], mass[order], error)
                relabel = np.zeros(len(centres), np.uint32)
                relabel[np.flatnonzero(totals.used)[order]] = np.arange(len(order))
                if target and len(centres) > 0.99 * MAX_CENTRES and sog_fit.as_colour_error(error) > target:
                    self._worst_colour = max(self._worst_colour, sog_fit.as_colour_error(error))
            yield from encode_records(
                model,
                table,
                meta,
                order=options.order,
                effort=options.effort,
                fields=self._fields,
                relabel=relabel,
            )

    def _pack(
        self,
        batches: Iterable[Splats],
        model: SogModel,
        centres: np.ndarray,
        area_limit: float,
        table: RecordTable,
    ) -> Totals:
        """Fills `table`, and adds up each palette entry's splats, so that it can move to their mean."""
        index, totals = CentreIndex(centres) if model.sh_degree else None, Totals(centres)

        def pack(block: Splats) -> tuple[np.ndarray, tuple[np.ndarray, np.ndarray, np.ndarray] | None]:
            members = None
            if index:
                vectors, weights = sog_fit.sh_vectors(block), block.extras.get(_WEIGHT)
                weights = sog_fit.visual_weights(block, area_limit) if weights is None else weights
                members = vectors, np.maximum(weights, 1e-30, dtype=np.float64), index.search(vectors)
            records = model.pack(block, members[2] if members else None)
            if self._fields:
                records = np.hstack([records, sog_blind.pack_fields(self._fields, block.extras, len(block))])
            return records.reshape(len(block), -1), members

        ahead = max(1, min(available_threads() + 1, memory_budget() >> 28))
        for records, members in imap(pack, batches, ahead):
            table.append(records)
            if members:
                totals.add(members[0], np.arange(len(records)), *members[1:])
        return totals


def check_precision(scene: sog_fit.Survey, losses: Losses) -> float:
    """The typical position step where it is coarse enough to show, else 0.

    If only the finest splats move by more than their size, `losses` counts them. Refuses a scene that
    recentring would cure.
    """
    sample, bounds = scene.sample, scene.bounds
    if not len(sample):
        return 0.0
    positions = sample.positions[:: max(1, len(sample) >> 12)].astype(np.float64)
    middle = np.median(positions, axis=0)

    def step(shift: np.ndarray) -> float:
        low, high = to_log_domain(bounds - shift)
        return float(((1 + np.median(np.abs(positions - shift), axis=0)) * (high - low)).max() / 65535)

    if (in_place := step(np.zeros(3))) <= 2 * position_tolerance(sample.log_scales):
        losses.shift(_estimate_shifts(scene))
        return 0.0
    if in_place > 8 * step(middle):
        raise losses.too_far(float(np.abs(middle).max()))
    return in_place


def _estimate_shifts(scene: sog_fit.Survey) -> Shifts:
    rows = slice(None, None, max(1, len(scene.sample) >> 16))
    positions, (low, high) = scene.sample.positions[rows], to_log_domain(scene.bounds)
    steps = np.maximum(high - low, 1e-300) / 65535
    decoded = from_log_domain(low + np.rint((to_log_domain(positions) - low) / steps) * steps)
    moved, worst = Shifts.of(positions, decoded, log_sizes(scene.sample.log_scales[rows]))
    return Shifts(moved * scene.count // len(positions), worst)


def precision_notes(step: float) -> list[str]:
    """What to tell the user of `check_precision`'s result."""
    note = (
        f"SOG's 16-bit positions move splats by up to {step / 2:.2g} units, which can show at this scene's "
        "detail; streamed SOG (lod-meta.json) or .spk keeps more."
    )
    return [note] if step else []


class _KeptBlocks:
    """The first pass's blocks for the second: in memory at first, and then in scratch space."""

    def __init__(self) -> None:
        self._held: deque[Splats] = deque()
        self._file: IO[bytes] | None = None

    def keep(self, blocks: Iterable[Splats], extras: Collection[str]) -> Iterator[Splats]:
        room = _room()
        for block in blocks:
            block = block.replace(extras={k: v for k, v in block.extras.items() if k in extras})
            if (room := room - sum(array.nbytes for array in (*block.arrays, *block.extras.values()))) >= 0:
                self._held.append(block)
            else:
                if self._file is None:
                    self._file = scratch_file()
                    weakref.finalize(self, self._file.close)
                pickle.dump(block, self._file, pickle.HIGHEST_PROTOCOL)
            yield block

    def replay(self, count: int) -> Iterator[Splats]:
        """Once. Each block's memory is given up as it passes."""
        if self._file:
            self._file.seek(0)
        with task("Packing", count) as advance, self._file or io.BytesIO() as file:
            while count:
                yield (block := self._held.popleft() if self._held else pickle.load(file))
                count -= len(block)
                advance(len(block))


def _room() -> int:
    return min(_MOST_KEPT_BYTES, working_memory() // 4)


def _is_quicker_to_read_again(source: Source) -> bool:
    """True of a scene in memory, and of a local, unedited PLY that would have to be copied to scratch."""
    if not isinstance(source, TableSource):
        return isinstance(source, MemorySource)
    is_local = source.file.path is not None and not is_url(source.file.path)
    is_binary = source.header.details.get("encoding", "ascii") != "ascii"
    return (
        is_local
        and is_binary
        and source.header.count * row_bytes(replace(source.header, extras={})) > _room()
    )


def _usable(
    source: Source, losses: Losses | None, weights: np.ndarray | None, label: str
) -> Iterator[Splats]:
    """Clean blocks. Weights travel as an extra column, so that they follow their rows."""
    start = 0
    with task(label, source.header.count) as advance:
        for block in source.blocks():
            if weights is not None:
                block = block.replace(extras={**block.extras, _WEIGHT: weights[start : start + len(block)]})
            start += len(block)
            yield losses.clean(block) if losses else block
            advance(len(block))


def _batches(blocks: Iterable[Splats]) -> Iterator[Splats]:
    """Blocks large enough for the palette search to fill its vectors."""
    waiting: list[Splats] = []
    for block in filter(len, blocks):
        waiting.append(block)
        if not block.sh_degree or sum(map(len, waiting)) >= _BATCH_ROWS:
            yield Splats.concatenate(waiting)
            waiting = []
    if waiting:
        yield Splats.concatenate(waiting)
