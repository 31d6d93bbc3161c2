"""Many inputs, each with its own output in one folder that mirrors their layout."""

from __future__ import annotations

import math
import os
import shutil
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from splatpack.errors import FormatError, OptionError, SplatpackError, with_notes
from splatpack.formats.registry import FOLDER_INDEXES, folder_index, open_source, output_format, split_ending
from splatpack.jobs.convert import scene_stem
from splatpack.jobs.reports import ConvertReport
from splatpack.jobs.trainers import RUN_FILES, SEED_CLOUDS
from splatpack.runtime.locations import file_name, is_url, join, same_file
from splatpack.runtime.outputs import Output
from splatpack.runtime.progress import note, task
from splatpack.runtime.report import Report, Table, format_size


@dataclass(frozen=True)
class Entry:
    input: str
    output: str
    searched: bool
    """Whether it was found in a folder, not named."""


@dataclass(frozen=True)
class Plan:
    scenes: list[Entry]
    copies: list[Entry]
    """Files that go to the output folder as they are."""
    left: list[str]
    """Files that an archive will lack."""


@dataclass
class BatchReport(Report):
    results: list[ConvertReport] = field(default_factory=list)
    copied: list[str] = field(default_factory=list)
    left: list[str] = field(default_factory=list)
    """Files of the searched folders that an archive, or what is restored from one, lacks."""
    errors: list[str] = field(default_factory=list)
    """One line for each input that failed."""

    @property
    def failed(self) -> int:
        return len(self.errors)

    @property
    def notes(self) -> list[str]:
        notes = [f"{result.output}: {text}" for result in self.results for text in result.notes]
        if self.left:
            more = f" and {len(self.left) - 1:,} more" * (len(self.left) > 1)
            notes.append(f"Left out {self.left[0]}{more}; --copy-rest copies every other file.")
        return notes

    def tables(self) -> list[Table]:
        rows = [
            (r.output, f"{r.count:,}", format_size(r.size), f"{r.ratio:,.1f}x", _quality(r))
            for r in self.results
        ]
        total = format_size(sum(result.size for result in self.results))
        copied = f"{len(self.copied):,} copied, " * bool(self.copied)
        summary = f"{len(self.results):,} written ({total}), {copied}{self.failed:,} failed"
        return [Table(rows, ("output", "splats", "size", "ratio", "PSNR")), Table([(summary,)])]


def plan_batch(
    inputs: Sequence[str],
    folder: str,
    ending: str,
    skip: Collection[str] = (),
    *,
    archive: bool = False,
    copy_rest: bool = False,
) -> Plan:
    """An entry for each input, and for each scene found below a folder whose format is not in `skip`.

    Outputs keep their paths below what the inputs have in common. Raises `OptionError` if two would collide.
    Of the folders' other files, an `archive` takes a run's poses and settings, and `copy_rest` takes all.
    """
    ending = ending.lstrip(".")
    ending = f"/{ending}" if ending in FOLDER_INDEXES else f".{ending}"
    output_format(f"scene{ending}")
    found: dict[str, tuple[str, bool]] = {}
    others: dict[str, str] = {}
    homes = []
    for name in inputs:
        searched = os.path.isdir(name) and folder_index(name) is None
        homes.append(os.path.abspath(name) if searched else os.path.dirname(_place(name)))
        files = dict(_search(name, folder, skip)) if searched else {name: True}
        scenes = [path for path, is_scene in files.items() if is_scene]
        others |= {os.path.abspath(path): path for path, is_scene in files.items() if not is_scene}
        if not scenes:
            raise FormatError(f"{name}: is a folder with no scene for this command in it")
        for scene in scenes:
            found.setdefault(scene if is_url(scene) else os.path.abspath(scene), (scene, searched))
    root = os.path.commonpath(homes)
    entries = [
        Entry(scene, join(folder, Path(_place(scene)).relative_to(root).as_posix() + ending), searched)
        for scene, searched in found.values()
    ]
    copies, left = [], []
    for place, path in others.items():
        output = join(folder, Path(place).relative_to(root).as_posix())
        if place in found or same_file(path, output):
            continue
        if copy_rest or (archive and os.path.basename(path) in RUN_FILES):
            copies.append(Entry(path, output, searched=True))
        elif archive:
            left.append(path)
    _refuse_collisions([*entries, *copies])
    return Plan(entries, copies, left)


def run_batch(plan: Plan, action: Callable[[Entry], ConvertReport], force: bool) -> BatchReport:
    """An input that fails becomes a line in the report, and the rest go on."""
    report = BatchReport(left=plan.left)
    steps = [(entry, False) for entry in plan.scenes] + [(entry, True) for entry in plan.copies]
    with task("Batch", len(steps)) as advance:
        for entry, as_it_is in steps:
            try:
                if as_it_is:
                    with open(entry.input, "rb") as file, Output(entry.output, force) as output:
                        shutil.copyfileobj(file, output.file)
                    report.copied.append(entry.output)
                else:
                    report.results.append(action(entry))
            except Exception as error:  # Even a fault of our own on one file must not cost the others.
                cause = str(error) if isinstance(error, SplatpackError | OSError) else repr(error)
                message = with_notes(cause, error)
                report.errors.append(message if entry.input in message else f"{entry.input}: {message}")
            advance(1)
    return report


def _place(scene: str) -> str:
    """An absolute path without the ending. A URL's host and path stand in for folders."""
    stem = scene_stem(file_name(scene))
    return (
        os.path.normpath("/" + stem.split("://")[-1].lstrip("/")) if is_url(scene) else os.path.abspath(stem)
    )


def _search(top: str, outputs: str, skip: Collection[str]) -> Iterator[tuple[str, bool]]:
    """Each file below `top` that is not hidden, and whether it is a scene to work on."""

    def refuse(error: OSError) -> None:
        raise FormatError(f"{error.filename}: {error.strerror}")

    for folder, below, files in os.walk(top, onerror=refuse):
        index = folder_index(folder)
        if index and _is_scene(index):
            below.clear()
            yield index, True
            continue
        below[:] = sorted(n for n in below if n[0] != "." and not same_file(os.path.join(folder, n), outputs))
        for name in sorted(n for n in files if n[0] != "."):
            path, format = os.path.join(folder, name), split_ending(name)[1]
            seed = name.lower() in SEED_CLOUDS
            of_the_run = name.lower().endswith(".json") or (seed and "cfg_args" in files)
            if format is None or format.name in skip or of_the_run:
                yield path, False
            else:
                doubtful = seed or format.common_ending
                yield path, not doubtful or _is_scene(path)


def _is_scene(path: str) -> bool:
    try:
        open_source(path).close()
    except SplatpackError as error:
        note(f"Skipped {error}")
        return False
    return True


def _refuse_collisions(entries: Sequence[Entry]) -> None:
    """Names that differ only in case collide too, as they do on macOS and Windows."""
    taken: dict[str, Entry] = {}
    inputs = {os.path.realpath(entry.input) for entry in entries}
    for entry in entries:
        if (first := taken.setdefault(entry.output.casefold(), entry)) is not entry:
            raise OptionError(f"{first.input} and {entry.input} would both be written to {entry.output}")
        if os.path.realpath(entry.output) in inputs:
            raise OptionError(f"{entry.output}: is also an input; choose another --out-dir")


def _quality(result: ConvertReport) -> str:
    psnr = getattr(result, "psnr", None)
    return "-" if psnr is None else "identical" if math.isinf(psnr) else f"{psnr:.1f} dB"
