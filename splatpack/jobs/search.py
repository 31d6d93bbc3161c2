"""Sort everything below some folders into scenes, other files, and what a batch cannot take."""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from splatpack.errors import FormatError, SplatpackError
from splatpack.formats.documents import indexed_files
from splatpack.formats.reading import files_of, open_source, recognise
from splatpack.formats.registry import FOLDER_INDEXES, SEED_CLOUDS, SPK, scene_format
from splatpack.runtime.inputs import InputFile
from splatpack.runtime.locations import beside, identity
from splatpack.runtime.progress import note

_MACOS_ATTRIBUTES = "._"
"""On other systems' disks, macOS keeps the attributes of NAME in ._NAME."""


@dataclass(frozen=True)
class FoundScene:
    path: str
    parts: tuple[str, ...] = ()
    """Its other files, such as a SOG's images."""
    unread: tuple[str, ...] = ()
    """Those of its files that hold more than a conversion keeps: coarser levels, or the rest of a ZIP."""


@dataclass
class Contents:
    scenes: list[FoundScene] = field(default_factory=list)
    files: list[str] = field(default_factory=list)
    passed: dict[str, str] = field(default_factory=dict)
    """What is neither to be converted nor copied, with the reason."""


def search(tops: Sequence[str], outputs: str, skip: Collection[str], hidden: bool) -> Contents:
    """Each folder is searched once, however many links lead to it, and the `outputs` folder not at all.

    A scene of a format in `skip` counts as a file. With `hidden`, hidden scenes count too.
    """
    contents = Contents()
    paths = dict(_walk(tops, outputs, hidden, contents.passed))
    parts: set[str] = set()
    # An index comes before the files that it names, which are then no scenes of their own.
    for path in sorted(paths, key=_index_rank):
        if os.path.normpath(path) not in parts and (scene := _as_scene(path, skip, paths[path])):
            contents.scenes.append(scene)
            parts.update(map(os.path.normpath, (path, *scene.parts)))
    contents.scenes.sort(key=lambda scene: Path(scene.path).parts)
    for path, is_hidden in paths.items():
        if os.path.normpath(path) in parts:
            continue
        is_spk = scene_format(path) is SPK and not os.path.basename(path).startswith(_MACOS_ATTRIBUTES)
        if is_hidden and not is_spk:
            contents.passed[path] = "hidden files are not copied"
        else:
            contents.files.append(path)
    return contents


def _walk(
    tops: Sequence[str], outputs: str, hidden: bool, passed: dict[str, str]
) -> Iterator[tuple[str, bool]]:
    """Each regular file, and whether it is hidden. Links come last, so a folder goes by its own name."""

    def refuse(error: OSError) -> None:
        raise FormatError(f"{error.filename}: {error.strerror}")

    seen = {} if identity(outputs) in map(identity, tops) else {identity(outputs): outputs}
    pending = deque((top, top) for top in sorted(tops, key=lambda top: Path(top).is_symlink()))
    while pending:
        top, start = pending.popleft()
        if Path(start).resolve() in Path(top).resolve().parents:
            passed[start] = "it is a link to a folder above the input"
            continue
        for folder, below, names in os.walk(start, onerror=refuse):
            if first := seen.get(place := identity(folder)):
                below.clear()
                if os.path.abspath(first) != os.path.abspath(folder):
                    passed[folder] = f"it is the same folder as {first}"
                continue
            seen[place] = folder
            below[:] = sorted(name for name in below if hidden or name[0] != ".")
            pending += [(top, path) for name in below if os.path.islink(path := os.path.join(folder, name))]
            in_hidden = any(part[0] == "." for part in Path(folder).relative_to(top).parts)
            for name in sorted(name for name in names if hidden or name[0] != "."):
                path = os.path.join(folder, name)
                # A broken link that is named like a scene, as on a disk that is not mounted, must fail.
                if os.path.isfile(path) or (scene_format(name) and not os.path.exists(path)):
                    yield path, in_hidden or name[0] == "."
                else:
                    passed[path] = "broken links, pipes and devices cannot be copied"


def _index_rank(path: str) -> tuple[int, int]:
    name = os.path.basename(path)
    return (FOLDER_INDEXES.index(name) if name in FOLDER_INDEXES else len(FOLDER_INDEXES)), path.count(os.sep)


def _as_scene(path: str, skip: Collection[str], is_hidden: bool) -> FoundScene | None:
    """A file that may well be something else is opened to see. Any other is taken at its name."""
    name, format = os.path.basename(path), scene_format(path)
    is_zip, is_seed = format is None and name.lower().endswith(".zip"), name.lower() in SEED_CLOUDS
    if (format is None and not is_zip) or name.startswith(_MACOS_ATTRIBUTES):
        return None
    # A packed file is never plain, so that `decompress` does unpack a .ply.gz.
    if format and format.name in skip and name.lower().endswith(format.endings):
        return None
    if is_seed and os.path.exists(beside(path, "cfg_args")):
        return None
    if name in FOLDER_INDEXES:
        return _folder_scene(path)
    if format and not (format.common_ending or is_seed or is_hidden or name.lower().endswith(".json")):
        return FoundScene(path)
    try:
        with open_source(path) as source:
            return FoundScene(path, tuple(files_of(source).keys() - {path}), (path,) * is_zip)
    except SplatpackError as error:
        if not is_zip:
            note(f"Skipped {error}")
        return None


def _folder_scene(index: str) -> FoundScene | None:
    """An index with a part missing is still a scene: it must fail whole, not go through part by part."""
    try:
        with InputFile(index) as file:
            recognise(file)
            named = {beside(index, name) for name in indexed_files(file)}
    except SplatpackError as error:
        note(f"Skipped {error}")
        return None
    try:
        with open_source(index) as source:
            read = files_of(source).keys() - {index}
    except SplatpackError:
        read = named
    return FoundScene(index, tuple(sorted(named | read)), tuple(sorted(named - read)))
