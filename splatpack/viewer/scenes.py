"""Any scene as the page needs it: a `.spk` that it can decode."""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any

from splatpack.codec.compose import Codec
from splatpack.errors import FormatError
from splatpack.formats.reading import files_of, input_file_of
from splatpack.formats.spk.reader import SpkSource
from splatpack.jobs.convert import convert_input
from splatpack.jobs.scenes import Input, Scene, as_sources
from splatpack.runtime.inputs import InputFile
from splatpack.runtime.locations import file_name
from splatpack.runtime.scratch import scratch_file
from splatpack.source import Source

STAGES = frozenset(
    {"lossless", "half", "step", "sh_bands", "range", "chunks"}
    | {"smallest_three", "alpha", "codebook", "adaptive", "extras"}
)
"""Those that static/spk decodes."""


@dataclass(frozen=True)
class Shown:
    name: str
    source: Source
    file: InputFile
    """The scene's own file if the page can decode that, and otherwise a copy in scratch space."""
    is_copy: bool

    @property
    def size(self) -> int | None:
        """Bytes of the scene's own files; None if it has none."""
        return sum(files_of(self.source).values()) or None

    def has_changed(self) -> bool:
        """Whether any of the scene's files has been rewritten, replaced or removed since it was opened."""
        file = input_file_of(self.source)
        stamps = file.stamps if file is not None and file.path is not None else {}
        return any(stamp is not None and _stamp_now(name) != stamp for name, stamp in stamps.items())


def _stamp_now(path: str) -> object:
    try:
        with InputFile(path) as file:
            return file.stamp
    except FormatError:
        return None


def prepare(
    scenes: Sequence[Scene], stack: ExitStack, read_options: dict[str, Any] | None = None
) -> list[Shown]:
    """Open the scenes, all before any is converted, for as long as `stack` lasts."""
    sources = stack.enter_context(as_sources(scenes, read_options))
    return [_shown(name, source, stack) for name, source in zip(_names(scenes), sources, strict=True)]


def _shown(name: str, source: Source, stack: ExitStack) -> Shown:
    if isinstance(source, SpkSource) and STAGES.issuperset(source.header.details["stages"]):
        return Shown(name, source, source.file, is_copy=False)
    # Half floats lose nothing that a screen shows. Morton order lets near blocks be fetched first.
    copy, codec = stack.enter_context(scratch_file()), Codec.preset("half").replace(order="morton")
    with Input(source) as scene:
        convert_input(scene, copy, "spk", False, {"codec": codec})
    copy.flush()
    return Shown(name, source, stack.enter_context(InputFile(copy)), is_copy=True)


def _names(scenes: Sequence[Scene]) -> list[str]:
    """The shortest ends of their paths that tell them apart: an exported page should not give away more."""
    paths = [
        PurePath(os.path.abspath(file_name(scene))).parts if isinstance(scene, str | os.PathLike) else (word,)
        for scene, word in zip(scenes, ("scene", "other"), strict=False)
    ]
    depths = range(1, max(map(len, paths)))
    depth = next((n for n in depths if len({path[-n:] for path in paths}) == len(paths)), 1)
    return ["/".join(path[-depth:]) for path in paths]


def input_files(scenes: Sequence[Shown]) -> list[str]:
    return [name for scene in scenes for name in files_of(scene.source)]
