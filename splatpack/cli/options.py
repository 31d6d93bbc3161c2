"""The sections of flags that several commands share. `invoke` adds those that every command has."""

import json
import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from splatpack.cli.command import Section, flag, flags_of
from splatpack.edit.settings import Edits
from splatpack.errors import OptionError
from splatpack.formats.registry import Format, all_formats, get_format, output_format
from splatpack.jobs.options import reading_options, writer_keywords, writing_options
from splatpack.runtime.locations import is_url
from splatpack.runtime.options import Option
from splatpack.runtime.resources import resources


def _pairs(name: str, pairs: Sequence[str]) -> dict[str, Any]:
    """Values are JSON where they parse as that, and else text."""
    options = {}
    for pair in pairs:
        key, equals, text = pair.partition("=")
        if not equals:
            raise OptionError(f"{name} takes KEY=VALUE, not {pair!r}")
        try:
            options[key.replace("-", "_")] = json.loads(text)
        except ValueError:
            options[key.replace("-", "_")] = text
    return options


def _read_options(read_option: Sequence[str] = (), **given: Any) -> dict[str, Any]:
    keywords = {reading_options()[name][0]: value for name, value in given.items()}
    return {"read_options": keywords | _pairs("--read-option", read_option)}


READING = Section(
    "Reading",
    [
        *(flag(name, option) for name, (_, option) in reading_options().items()),
        flag("read_option", Option("KEY=VALUE", "Any other option of the reader.", many=True)),
    ],
    _read_options,
)
"""Gives the command `read_options`."""


@dataclass(frozen=True)
class Writing:
    """The flags for the writer. What they mean depends on the output, of which a batch has many."""

    format: str | None
    flags: dict[str, Any]

    def ending(self, default: Format) -> str:
        """How to end an output's name that the user has left open. A format of many files gets a folder."""
        ending = (get_format(self.format) if self.format else default).endings[0]
        return ending if ending.startswith(".") else f"/{ending}"

    def keywords(self, output: str) -> dict[str, Any]:
        """The arguments for writing `output`."""
        format = output_format(output, self.format)
        keywords = writer_keywords(format, output, self.flags)
        format.checked_writer(output, keywords)
        return keywords | {"format": format.name}


def writing(rate_controlled: bool = False) -> Section:
    """Gives the command `writing`. Under rate control, --help leaves out what the encoders choose."""

    def fold(format: str | None = None, write_option: Sequence[str] = (), **given: Any) -> dict[str, Any]:
        return {"writing": Writing(format, given | _pairs("--write-option", write_option))}

    listed = {
        option.keyword(keyword)
        for format in all_formats(plugins=False)
        for keyword, option in format.write_options.items()
        if not rate_controlled or (format.compressible and keyword not in format.tuned)
    }
    flags = [
        flag("format", Option("NAME", "Write this format, whatever the name's ending.")),
        *(flag(name, option, hidden=name not in listed) for name, (_, option) in writing_options().items()),
        flag("write_option", Option("KEY=VALUE", "Any other option of the writer.", many=True)),
    ]
    return Section("Writing", flags, fold)


def _edits(**given: Any) -> dict[str, Any]:
    if any(name.startswith("floater_") for name in given):
        given["floaters"] = True
    return {"edits": Edits(**given)}


EDITING = Section("Editing", list(flags_of(Edits).values()), _edits)
"""Gives the command `edits`."""

SCHEDULER = flags_of(resources)["scheduler"]


@dataclass(frozen=True)
class Batch:
    out_dir: str | None = None
    to: str | None = None
    copy_rest: bool = False

    def input_and_output(self, paths: Sequence[str]) -> tuple[str, str | None]:
        """The arguments IN [OUT] of a command that is not running a batch."""
        if len(paths) > 2:
            raise OptionError("more than one input needs --out-dir, which runs a batch")
        self.check_single(paths)
        return paths[0], paths[1] if len(paths) == 2 else None

    def check_edits(self, edits: Edits) -> None:
        if self.out_dir is not None and edits.save_removed:
            raise OptionError("--save-removed names one file, so it cannot serve a batch")

    def check_single(self, paths: Sequence[str]) -> None:
        """Name the usual slips in a command line that has no --out-dir."""
        if self.to is not None:
            example = f"out.{self.to.lstrip('.')}"
            raise OptionError(f"--to needs --out-dir; for one scene, name the output, as in {example}")
        if self.copy_rest:
            raise OptionError("--copy-rest needs --out-dir, which runs a batch")
        first, last = paths[0], paths[-1]
        if len(paths) > 1 and (os.path.isdir(last) or last.endswith("/")):
            raise OptionError(
                f"{last}: is a folder; name a file in it, such as scene.spk, tileset.json or lod-meta.json, "
                "or give it as --out-dir"
            )
        if len(paths) == 2 and os.path.isfile(last) and not (os.path.lexists(first) or is_url(first)):
            raise OptionError(f"{first}: No such file or directory; the input comes first, then the output")


BATCH = Section(
    "Batches",
    [
        flag("out_dir", Option("DIR", "Every input, or scene in a folder, gets its own output here.")),
        flag("to", Option("ENDING", "How the outputs end, such as spz.")),
        flag("copy_rest", Option("Also copy every file that is not a scene.")),
    ],
    lambda **given: {"batch": Batch(**given)},
)
"""Gives the command `batch`."""


LPIPS_WEIGHTS = Option("PATH", "Measure LPIPS with these VGG-16 weights, not Hugging Face's.")
