"""Many inputs, each with its own output in one folder that mirrors their layout."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from splatpack.errors import FormatError, OptionError, SplatpackError, with_notes
from splatpack.formats.registry import FOLDER_INDEXES, folder_index, open_source, output_format, split_ending
from splatpack.pipeline.convert import scene_stem
from splatpack.pipeline.reports import ConvertReport
from splatpack.pipeline.trainers import SEED_CLOUDS
from splatpack.runtime.locations import file_name, is_url, join, same_file
from splatpack.runtime.progress import note, task
from splatpack.runtime.report import Report, Table, format_size

_OFTEN_NOT_SCENES = ("csv", "npz", "gltf")
"""A search takes a file of these formats only if it opens as a scene: logs and meshes end the same way."""


@dataclass(frozen=True)
class Entry:
    input: str
    output: str
    searched: bool
    """Whether it was found in a folder, not named."""


@dataclass
class BatchReport(Report):
    results: list[ConvertReport] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)
    """One line for each input that failed."""

    @property
    def failed(self) -> int:
        return len(self.errors)

    @property
    def notes(self) -> list[str]:
        return [f"{result.output}: {text}" for result in self.results for text in result.notes]

    def tables(self) -> list[Table]:
        rows = [
            (r.output, f"{r.count:,}", format_size(r.size), f"{r.ratio:,.1f}x", _quality(r))
            for r in self.results
        ]
        total = format_size(sum(result.size for result in self.results))
        summary = f"{len(self.results):,} written ({total}), {self.failed:,} failed"
        return [Table(rows, ("output", "splats", "size", "ratio", "PSNR")), Table([(summary,)])]


def plan_batch(inputs: Sequence[str], folder: str, ending: str, skip: Collection[str] = ()) -> list[Entry]:
    """An entry for each input, and for each scene found below a folder whose format is not in `skip`.

    Outputs keep their paths below what the inputs have in common. Raises `OptionError` if two would collide.
    """
    ending = ending.lstrip(".")
    ending = f"/{ending}" if ending in FOLDER_INDEXES else f".{ending}"
    output_format(f"scene{ending}")
    found: dict[str, tuple[str, bool]] = {}
    homes = []
    for name in inputs:
        searched = os.path.isdir(name) and folder_index(name) is None
        homes.append(os.path.abspath(name) if searched else os.path.dirname(_place(name)))
        scenes = list(_search(name, folder, skip)) if searched else [name]
        if not scenes:
            raise FormatError(f"{name}: is a folder with no scene for this command in it")
        for scene in scenes:
            found.setdefault(scene if is_url(scene) else os.path.abspath(scene), (scene, searched))
    root = os.path.commonpath(homes)
    entries = [
        Entry(scene, join(folder, Path(_place(scene)).relative_to(root).as_posix() + ending), searched)
        for scene, searched in found.values()
    ]
    _refuse_collisions(entries)
    return entries


def run_batch(entries: Sequence[Entry], action: Callable[[Entry], ConvertReport]) -> BatchReport:
    """An input that fails becomes a line in the report, and the rest go on."""
    report = BatchReport()
    with task("Batch", len(entries)) as advance:
        for entry in entries:
            try:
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


def _search(top: str, outputs: str, skip: Collection[str]) -> Iterator[str]:
    def refuse(error: OSError) -> None:
        raise FormatError(f"{error.filename}: {error.strerror}")

    for folder, below, files in os.walk(top, onerror=refuse):
        index = folder_index(folder)
        if index and _is_scene(index):
            below.clear()
            yield index
            continue
        below[:] = sorted(n for n in below if n[0] != "." and not same_file(os.path.join(folder, n), outputs))
        for name in sorted(files):
            path, format = os.path.join(folder, name), split_ending(name)[1]
            if format is None or format.name in skip or name[0] == "." or name.lower().endswith(".json"):
                continue
            doubtful = format.name in _OFTEN_NOT_SCENES or name.lower() in SEED_CLOUDS
            if not doubtful or _is_scene(path):
                yield path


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
    return "-" if psnr is None else f"{psnr:.1f} dB"
