"""Many inputs, each with its own output in one folder that mirrors their layout."""

from __future__ import annotations

import itertools
import math
import os
import posixpath
import re
import shutil
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from splatpack.errors import FormatError, OptionError, SplatpackError, with_notes
from splatpack.formats.registry import FOLDER_INDEXES, PLY, SPK, output_format, scene_format
from splatpack.jobs.convert import scene_stem
from splatpack.jobs.reports import ConvertReport
from splatpack.jobs.search import FoundScene, search
from splatpack.jobs.trainers import RUN_FILES
from splatpack.runtime.inputs import InputFile
from splatpack.runtime.locations import file_name, identity, is_url, join, location_name, same_file
from splatpack.runtime.outputs import Output, flush
from splatpack.runtime.progress import task
from splatpack.runtime.report import Report, Table, format_size

_MOST_LISTED = 20
"""A folder that is left out whole, with more files than this, is named in their place."""
_NOT_ASKED = "--copy-rest copies such files"

Place = tuple[str, ...]
"""The names along an absolute path."""


@dataclass(frozen=True)
class Entry:
    input: str
    output: str
    searched: bool
    """Whether it was found in a folder, not named."""
    files: tuple[Entry, ...] = ()
    """A scene's own files, each with where a copy of it would go."""


@dataclass(frozen=True)
class Plan:
    scenes: list[Entry]
    copies: list[Entry]
    """Files that go to the output folder as they are."""
    left: dict[str, str]
    """What an archive will lack, with the reason."""
    archive: bool
    copy_rest: bool
    notes: list[str]


@dataclass
class BatchReport(Report):
    results: list[ConvertReport] = field(default_factory=list)
    copied: list[str] = field(default_factory=list)
    left: list[str] = field(default_factory=list)
    """Files and links of the searched folders that an archive, or what is restored from one, lacks."""
    errors: list[str] = field(default_factory=list)
    """One line for each input that failed."""
    notes: list[str] = field(default_factory=list)

    @property
    def failed(self) -> int:
        return len(self.errors)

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

    Outputs keep their paths below what the inputs have in common. Of the folders' other files, `copy_rest`
    takes all, and an `archive` a run's poses and settings. An archive names all that it does not take.
    """
    ending = ending.lstrip("./")
    ending = f"/{ending}" if ending in FOLDER_INDEXES else f".{ending}"
    format, folder = output_format(f"scene{ending}"), location_name(folder)
    names = list(dict.fromkeys(map(location_name, inputs)))

    def is_kept(path: str) -> bool:
        """Whether it is a scene that an archive takes as it is."""
        return scene_format(path) is format is SPK

    tops = [name for name in names if os.path.isdir(name)]
    contents = search(tops, folder, skip, hidden=archive)
    named = {_place(name): FoundScene(name) for name in names if name not in tops}
    found = {_place(scene.path): scene for scene in contents.scenes}
    homes = [_place(scene_stem(file_name(scene.path)))[:-1] for scene in named.values()]
    homes += [_home(top, found) for top in tops]
    empty = [top for top in tops if not _inside(top, found) and top not in contents.passed]
    # One run without a scene must not keep the others out of an archive, which names its files.
    if empty and not (archive and (found or named or any(is_kept(path) for path in contents.files))):
        raise FormatError(f"{empty[0]}: is a folder with no scene for this command in it")
    root = len(os.path.commonprefix(homes))  # noqa: RUF071 (it compares whole names here)

    def output_of(path: str, ending: str = "") -> str:
        place = _place(path)  # A SOG that lies loose in the root itself goes by that folder's name.
        return join(folder, "/".join(place[root:] or place[-1:]) + ending)

    def copy_of(path: str) -> Entry:
        return Entry(path, output_of(path), searched=True)

    scenes, others = [], [path for path in contents.files if _place(path) not in named]
    for place, scene in (named | found).items():
        files = tuple(map(copy_of, (scene.path, *scene.parts))) if place in found else ()
        scenes.append(
            Entry(scene.path, output_of(scene_stem(file_name(scene.path)), ending), place in found, files)
        )
        if archive and scene.unread:  # Coarser levels are of no use without their index and the finest.
            others += [file.input for file in files] if copy_rest else scene.unread

    copies, left = [], {path: why for path, why in contents.passed.items() if _place(path) not in named}
    for entry in map(copy_of, others):
        is_needed = os.path.basename(entry.input) in RUN_FILES or is_kept(entry.input)
        if same_file(entry.input, entry.output):
            continue
        if copy_rest or (archive and is_needed):
            copies.append(entry)
        elif archive:
            left[entry.input] = _NOT_ASKED
    entries, notes = _named_apart([*scenes, *copies], lambda path, mark: output_of(path, mark + ending))
    return Plan(entries[: len(scenes)], entries[len(scenes) :], left, archive, copy_rest, notes)


def run_batch(plan: Plan, action: Callable[[Entry], ConvertReport], force: bool) -> BatchReport:
    """An input that fails becomes a line in the report, and the rest go on."""
    report, left = BatchReport(), dict(plan.left)
    copies = {entry.input: entry for entry in plan.copies}
    planned = {entry.output for entry in plan.scenes}

    def attempt(step: Callable[[Entry], None], entry: Entry) -> Exception | None:
        try:
            step(entry)
        except Exception as error:  # Even a fault of our own on one file must not cost the others.
            cause = str(error) if isinstance(error, SplatpackError | OSError) else repr(error)
            message = with_notes(cause, error)
            report.errors.append(message if entry.input in message else f"{entry.input}: {message}")
            return error
        return None

    def copy(entry: Entry) -> None:
        with InputFile(entry.input) as file, Output(entry.output, force, [entry.input]) as output:
            shutil.copyfileobj(file.stream(), output.file, 1 << 22)
        settle(entry)
        report.copied.append(entry.output)

    def convert(entry: Entry) -> None:
        result = action(entry)
        settle(entry)
        report.results.append(result)

    def settle(entry: Entry) -> None:
        if plan.archive:  # Its masters may be deleted next.
            flush(entry.output)

    with task("Batch", len(plan.scenes)) as advance:
        for entry in plan.scenes:
            error = attempt(convert, entry)
            # What cannot be read is a mesh, say, or damaged: not a scene after all, but one of the rest.
            is_rest = plan.copy_rest and isinstance(error, FormatError)
            for file in entry.files if error else ():
                if is_rest and file.output not in planned and not same_file(file.input, file.output):
                    copies.setdefault(file.input, file)
                elif plan.archive and file.input not in copies and file.input != entry.input:
                    left[file.input] = f"{entry.input} failed"
            advance(1)
    if copies:
        with task("Copying", len(copies)) as advance:
            for entry in copies.values():
                attempt(copy, entry)
                advance(1)
    taken = [*copies, *(entry.input for entry in plan.scenes)]
    report.left = list(left)
    report.notes = [f"{result.output}: {text}" for result in report.results for text in result.notes]
    report.notes += [*plan.notes, *_notes_on(left, taken)]
    return report


def _place(path: str) -> Place:
    """A drive, a network share or a URL's host stands in for a folder, so that all paths have one root."""
    if is_url(path):
        names = posixpath.normpath("/" + file_name(path).split("://")[-1].lstrip("/")).split("/")
    else:
        names = os.path.abspath(path).split(os.sep)
    if os.name == "nt":
        names = [re.sub(r'[:?*"<>|\\]', "_", name.removesuffix(":")) for name in names]
    return tuple(filter(None, names))


def _inside(top: str, found: Collection[Place]) -> list[Place]:
    home = _place(top)
    return [place[len(home) :] for place in found if place[: len(home)] == home]


def _home(top: str, found: Collection[Place]) -> Place:
    """The folder whose layout the outputs mirror: `top`, or its parent if `top` is itself one scene."""
    is_one_scene = _inside(top, found) in [[(index,)] for index in FOLDER_INDEXES]
    return _place(top)[:-1] if is_one_scene else _place(top)


def _named_apart(
    entries: Sequence[Entry], longer: Callable[[str, str], str]
) -> tuple[list[Entry], list[str]]:
    """Where a.ply and a.sog would both give a.spk, the master keeps that name and the other gives a.sog.spk.

    Names that differ only in case collide too, as they do on macOS and Windows.
    """
    taken: dict[str, Entry] = {}
    for entry in sorted(entries, key=lambda entry: (scene_format(entry.input) is not PLY, len(entry.input))):
        taken.setdefault(entry.output.casefold(), entry)
    apart, notes, inputs = [], [], {identity(entry.input) for entry in entries}
    for entry in entries:
        if (first := taken[entry.output.casefold()]) is not entry:
            choices = (longer(entry.input, f".{number}" * (number > 1)) for number in itertools.count(1))
            entry = replace(entry, output=next(name for name in choices if name.casefold() not in taken))
            taken[entry.output.casefold()] = entry
            notes.append(f"{entry.input} goes to {entry.output}, since {first.input} gives {first.output}.")
        if identity(entry.output) in inputs:
            raise OptionError(f"{entry.output}: is also an input; choose another --out-dir")
        apart.append(entry)
    return apart, notes


def _notes_on(left: dict[str, str], taken: Iterable[str]) -> list[str]:
    """A note for each folder and reason, which names every file, or a folder that is left out whole."""
    in_use = {folder for path in taken for folder in Path(path).parents}
    groups: dict[tuple[Path, str], list[str]] = defaultdict(list)
    for path, reason in left.items():
        unused = [folder for folder in Path(path).parents if folder not in in_use and folder.name]
        groups[unused[-1] if unused else Path(path).parent, reason].append(path)
    notes = []
    for (folder, reason), paths in groups.items():
        is_summed = len(paths) > _MOST_LISTED and folder not in in_use
        names = f"the folder {folder} ({len(paths):,} files)" if is_summed else ", ".join(paths)
        notes.append(f"Left out {names}; {reason}.")
    return notes


def _quality(result: ConvertReport) -> str:
    psnr = getattr(result, "psnr", None)
    return "-" if psnr is None else "identical" if math.isinf(psnr) else f"{psnr:.1f} dB"
