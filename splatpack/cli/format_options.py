"""The options of readers and writers, as flags."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any

from splatpack.cli.parameters import option, option_group
from splatpack.errors import OptionError

_ACTIVATED_HELP = (
    "Which of scales and opacity a PLY, CSV or NPZ holds as plain values, not as logs and logits."
)
_PREFIXES = ("spz", "sog", "ksplat")


def _reading(
    input_format: Annotated[str | None, option("NAME", "Read as this format, whatever the content.")] = None,
    activated: Annotated[str | None, option("both|scales|opacity|none", _ACTIVATED_HELP)] = None,
    input_axes: Annotated[str | None, option("AXES", "The axes that an SPZ really has, such as RUB.")] = None,
    level: Annotated[int | None, option("N", "The level of a streamed SOG to read. 0 is the finest.")] = None,
    read_option: Annotated[list[str] | None, option("KEY=VALUE", "Any other option of the reader.")] = None,
) -> dict[str, Any]:
    flags = {"format": input_format, "activated": activated, "axes": input_axes, "level": level}
    return _given(flags) | _pairs("--read-option", read_option or ())


@dataclass(frozen=True)
class Writing:
    format: str | None
    flags: dict[str, Any]

    def ending(self, default: str) -> str:
        """How to end an output's name that the user has left open."""
        from splatpack.formats.registry import get_format

        return default if self.format is None else f".{get_format(self.format).endings[0].lstrip('.')}"

    def keywords(self, output: str) -> dict[str, Any]:
        """The arguments for writing `output`. A flag named after a format is refused for any other."""
        from splatpack.formats.registry import output_format

        format, keywords = output_format(output, self.format), {}
        chosen = format.name
        for flag, value in self.flags.items():
            prefix, _, rest = flag.partition("_")
            if prefix in _PREFIXES and prefix not in chosen.split("_"):
                raise OptionError(f"{output}: --{prefix}-{rest} is for {prefix} output, not {chosen}")
            keywords[rest if prefix in _PREFIXES else flag] = value
        format.checked_writer(output, keywords)
        return keywords | {"format": chosen}


def _writing(
    format: Annotated[str | None, option("NAME", "Write this format, whatever the name's ending.")] = None,
    spz_version: Annotated[int | None, option("2|3|4", "Default: 4.")] = None,
    spz_axes: Annotated[str | None, option("AXES", "Turn an SPZ to these axes, and tag it.")] = None,
    sh_bits: Annotated[str | None, option("N|N,N", "SPZ: bits for SH, or for band 1 and the rest.")] = None,
    fractional_bits: Annotated[int | None, option("N", "SPZ: positions take steps of 2^-N.")] = None,
    sog_version: Annotated[int | None, option("2|3", "Default: 2.")] = None,
    palette_size: Annotated[int | None, option("N", "SOG: the most entries of the SH palette.")] = None,
    colour_error: Annotated[float | None, option("E", "SOG: the palette's RMS error, in 255ths.")] = None,
    ksplat_level: Annotated[int | None, option("0|1|2", "Default: 1.")] = None,
    effort: Annotated[int | None, option("N", "SPZ: the zstd or gzip level. SOG: 0 to 4.")] = None,
    order: Annotated[str | None, option("NAME", "The order of the splats; `keep` is the input's.")] = None,
    write_option: Annotated[list[str] | None, option("KEY=VALUE", "Any other option of the writer.")] = None,
) -> Writing:
    flags = {
        "spz_version": spz_version,
        "spz_axes": spz_axes,
        "sh_bits": None if sh_bits is None else _bits(sh_bits),
        "fractional_bits": fractional_bits,
        "sog_version": sog_version,
        "palette_size": palette_size,
        "colour_error": colour_error,
        "ksplat_level": ksplat_level,
        "effort": effort,
        "order": order,
    }
    return Writing(format, _given(flags) | _pairs("--write-option", write_option or ()))


def _bits(text: str) -> int | tuple[int, ...]:
    words = text.split(",")
    if len(words) > 2 or not all(word.strip().isdecimal() and len(word) < 9 for word in words):
        raise OptionError(f"--sh-bits takes one whole number or two, such as 5,4, not {text!r}")
    return int(text) if len(words) == 1 else tuple(map(int, words))


def _given(flags: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in flags.items() if value is not None}


def _pairs(flag: str, pairs: Sequence[str]) -> dict[str, Any]:
    """Values are JSON where they parse as that, and else text."""
    options = {}
    for pair in pairs:
        key, equals, text = pair.partition("=")
        if not equals:
            raise OptionError(f"{flag} takes KEY=VALUE, not {pair!r}")
        try:
            options[key.replace("-", "_")] = json.loads(text)
        except ValueError:
            options[key.replace("-", "_")] = text
    return options


with_read_options = option_group("reading", _reading, "Reading")
"""Decorator for a command with an argument `reading: dict[str, Any]`."""

with_write_options = option_group("writing", _writing, "Writing")
"""Decorator for a command with an argument `writing: Writing`."""
