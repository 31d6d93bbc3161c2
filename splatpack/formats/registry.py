"""The table of file formats. A format's module is imported only when one of its files is met.

Another package adds a format by naming a `Format` in the entry-point group "splatpack.formats".
"""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from importlib import import_module
from typing import Any, Literal, NamedTuple

from splatpack.errors import OptionError
from splatpack.formats.archives import without_packing
from splatpack.formats.base import WriteReport
from splatpack.formats.recognise import Probe
from splatpack.runtime.locations import Location, file_name
from splatpack.runtime.options import Option, check_options, keywords_of
from splatpack.source import Source


class Sweep(NamedTuple):
    """The writer's option that trades size for quality, and the values that `bench` tries."""

    option: str
    values: Sequence[Any]
    about_sh: bool = True
    """The option changes nothing in a scene without higher SH bands."""


@dataclass(frozen=True)
class Format:
    """A file format, and all that splatpack can do with it. Other code asks these fields, not the name."""

    name: str
    module: str
    """Has `open_source` and, if the format can be written, `write`. `formats.base` has the rules."""
    endings: tuple[str, ...]
    """How its file names end, in lower case. The first is the one to write. An ending without a leading
    dot, such as "meta.json", is the index file of a folder that holds one scene."""
    signature: bytes | tuple[bytes, ...] | None = None
    """The first bytes of its files."""
    known_by_name: bool = False
    """Its files may have no mark in their content, so that the name has to do."""
    _: KW_ONLY
    recognises: Callable[[Probe], Any] | None = field(default=None, repr=False)
    """For files with no fixed signature: gives a true value if the content is of this format."""
    read_options: Mapping[str, Option] = field(default_factory=dict, repr=False, hash=False)
    """The keywords of `open_source` that have a flag. The command line reaches others by --read-option."""
    write_options: Mapping[str, Option] = field(default_factory=dict, repr=False, hash=False)
    """Likewise for `write`."""
    encoder: str | None = None
    """The module of its rate-controlled encoder, with `start`. It gives `compress` its quality and size."""
    convert_only: tuple[str, ...] = ()
    """Those of its endings that the encoder cannot write."""
    tree_encoder: str | None = None
    """Likewise for its levels of detail, which `compress --lod` writes."""
    tuned: tuple[str, ...] = ()
    """The write options that the encoder chooses by itself, and that `compress` so does not take."""
    levels: Literal["never", "optional", "always"] = "never"
    """Whether a file holds levels of detail."""
    by_range: bool = False
    """Any block can be read without those before it, so that Dask workers can each fetch their own."""
    presets: bool = False
    """It stores any `Codec`, and so the fixed presets."""
    plain: bool = False
    """It holds uncompressed values, so that `decompress` has nothing to do with it."""
    lossy: bool = False
    """It always rounds the values that it is given."""
    common_ending: bool = False
    """Logs and meshes end the same way, so a search takes such a file only if it opens as a scene."""
    searched: bool = True
    """A search of a folder or an archive takes its files for scenes. Not so where they hold much else."""
    sweep: Sweep | None = field(default=None, hash=False)

    @property
    def compressible(self) -> bool:
        """Whether `compress` writes it."""
        return self.encoder is not None or self.levels == "always"

    def matches(self, probe: Probe) -> bool:
        """Whether a file's content shows that it is of this format."""
        signatures = (self.signature,) if isinstance(self.signature, bytes) else self.signature or ()
        return probe.head.startswith(signatures) or bool(self.recognises and self.recognises(probe))

    def reader(self) -> Callable[..., Source]:
        return import_module(self.module).open_source

    def reads(self, option: str) -> bool:
        """Whether its reader has this option."""
        known = keywords_of(self.reader())
        return known is None or option in known

    def writer(self) -> Callable[..., WriteReport]:
        writer = getattr(import_module(self.module), "write", None)
        if writer is None:
            raise OptionError(f"the {self.name} format cannot be written this way")
        return writer

    def checked_writer(self, location: Location, options: dict[str, Any]) -> Callable[..., WriteReport]:
        """`writer`, once it is known to take `options`. `location` is for the message."""
        check_options(self.writer(), options, f"{file_name(location)}: writing {self.name}")
        return self.writer()

    def start_encoder(self, *arguments: Any, **options: Any) -> Any:
        """Call `start` of its `encoder` module."""
        if self.encoder is None:
            raise OptionError(f"the {self.name} format has no rate-controlled encoder; use convert")
        return import_module(self.encoder).start(*arguments, **options)

    def start_tree_encoder(self, *arguments: Any, **options: Any) -> Any:
        """Call `start` of its `tree_encoder` module."""
        if self.tree_encoder is None:
            raise OptionError(f"the {self.name} format holds no levels of detail")
        return import_module(self.tree_encoder).start(*arguments, **options)


def _sh_bits(text: str) -> int | tuple[int, ...]:
    words = text.split(",")
    if len(words) > 2 or not all(word.strip().isdecimal() and len(word) < 9 for word in words):
        raise OptionError(f"--sh-bits takes one whole number or two, such as 5,4, not {text!r}")
    return int(text) if len(words) == 1 else tuple(map(int, words))


_TABLE_READING = {
    "activated": Option(
        "both|scales|opacity|none",
        "Which of scales and opacity a PLY, CSV or NPZ holds as plain values, not as logs and logits.",
    )
}
_AXES_READING = {
    "axes": Option("AXES", "The axes that an SPZ or USD really has, such as RUB.", flags=["--input-axes"])
}
_LEVEL_READING = {"level": Option("N", "The level of detail to read. 0 is the finest.", parse=int)}
_EFFORT = Option("N", "SPZ: the zstd or gzip level. SOG: 0 to 4.", parse=int)
_ORDER = Option("NAME", "The order of the splats; `keep` is the input's.")
_SOG_WRITING = {
    "version": Option("2|3", "Default: 2.", flags=["--sog-version"], parse=int),
    "palette_size": Option("N", "SOG: the most entries of the SH palette.", parse=int),
    "colour_error": Option("E", "SOG: the palette's RMS error, in 255ths.", parse=float),
    "effort": _EFFORT,
}

SPK = Format(
    "spk",
    "splatpack.formats.spk.format",
    (".spk",),
    signature=b"\x89SPK",
    read_options={
        "partial": Option("Read what is intact of a damaged .spk, or of one cut after its coarse levels.")
    },
    encoder="splatpack.optimize.encoders.spk",
    tree_encoder="splatpack.lod.encoders.spk",
    levels="optional",
    by_range=True,
    presets=True,
)
"""What `compress` writes unless told otherwise."""

PLY = Format(
    "ply",
    "splatpack.formats.ply.format",
    (".ply",),
    recognises=lambda probe: probe.ply_header,
    read_options=_TABLE_READING,
    by_range=True,
    plain=True,
)
"""What trainers write, and `decompress` unless told otherwise."""

# A file is of the first format that matches it, so a special case comes before the general one.
BUILT_IN = (
    SPK,
    Format(
        "spz",
        "splatpack.formats.spz.format",
        (".spz",),
        signature=(b"NGSP", b"\x1f\x8b\x08"),
        read_options=_AXES_READING,
        write_options={
            "version": Option("2|3|4", "Default: 4.", flags=["--spz-version"], parse=int),
            "axes": Option("AXES", "Turn an SPZ to these axes, and tag it.", flags=["--spz-axes"]),
            "sh_bits": Option("N|N,N", "SPZ: bits for SH, or for band 1 and the rest.", parse=_sh_bits),
            "fractional_bits": Option("N", "SPZ: positions take steps of 2^-N.", parse=int),
            "effort": _EFFORT,
            "order": _ORDER,
        },
        encoder="splatpack.optimize.encoders.spz",
        tuned=("sh_bits", "order"),
        sweep=Sweep("sh_bits", ([3, 2], [4, 3], [5, 4], [6, 5], [7, 6], [8, 8])),
        lossy=True,
    ),
    Format(
        "streamed_sog",
        "splatpack.formats.streamed_sog.format",
        ("lod-meta.json",),
        recognises=lambda probe: probe.in_json(r'"lodLevels"\s*:'),
        read_options=_LEVEL_READING,
        write_options=_SOG_WRITING,
        tree_encoder="splatpack.lod.encoders.streamed_sog",
        tuned=("colour_error",),
        levels="always",
        lossy=True,
    ),
    Format(
        "tiles",
        "splatpack.formats.tiles.format",
        ("tileset.json",),
        recognises=lambda probe: probe.in_json(r'"geometricError"\s*:'),
        read_options=_LEVEL_READING,
        write_options={
            "place": Option(
                "LAT,LON,HEIGHT[,HEADING]", "3D Tiles: where a scene without a CRS lies on the globe."
            )
        },
        tree_encoder="splatpack.lod.encoders.tiles",
        levels="always",
        lossy=True,
    ),
    Format(
        "gltf",
        "splatpack.formats.gltf.format",
        (".glb", ".gltf"),
        signature=b"glTF",
        known_by_name=True,
        recognises=lambda probe: probe.in_json(r'"(KHR_gaussian_splatting|accessors|bufferViews|meshes)"'),
        encoder="splatpack.optimize.encoders.gltf",
        convert_only=(".gltf",),
        common_ending=True,
    ),
    Format(
        "sog",
        "splatpack.formats.sog.format",
        (".sog", "meta.json"),
        recognises=lambda probe: "meta.json" in probe.zip_names or probe.in_json(r'"(means|quats|sh0)"\s*:'),
        write_options=_SOG_WRITING | {"order": _ORDER},
        encoder="splatpack.optimize.encoders.sog",
        tuned=("colour_error", "order"),
        sweep=Sweep("palette_size", (256, 1024, 4096, 16384, 65536)),
        lossy=True,
    ),
    Format(
        "compressed_ply",
        "splatpack.formats.compressed_ply.format",
        (".compressed.ply",),
        recognises=lambda probe: probe.has_ply_property("packed_position"),
        write_options={"order": _ORDER},
        encoder="splatpack.optimize.encoders.compressed_ply",
        tuned=("order",),
        by_range=True,
        lossy=True,
    ),
    PLY,
    Format("splat", "splatpack.formats.splat", (".splat",), known_by_name=True, by_range=True, lossy=True),
    Format(
        "ksplat",
        "splatpack.formats.ksplat.format",
        (".ksplat",),
        known_by_name=True,
        # Version 0.1, then a 4,096-byte header that is blank but for its first 64 bytes.
        recognises=lambda probe: probe.head.startswith(b"\0\1\0\0") and probe.head[64:4096] == bytes(4032),
        write_options={"level": Option("0|1|2", "Default: 1.", flags=["--ksplat-level"], parse=int)},
        by_range=True,
        sweep=Sweep("level", (0, 1, 2), about_sh=False),
        lossy=True,
    ),
    Format(
        "csv",
        "splatpack.formats.csv.format",
        (".csv",),
        known_by_name=True,
        recognises=lambda probe: probe.in_first_line(r"(f_dc_0|scale_0|rot_0)\W*[,;\t]"),
        read_options=_TABLE_READING,
        plain=True,
        common_ending=True,
    ),
    Format(
        "npz",
        "splatpack.formats.npz.format",
        (".npz",),
        recognises=lambda probe: any(name.endswith(".npy") for name in probe.zip_names),
        read_options=_TABLE_READING,
        plain=True,
        common_ending=True,
    ),
    Format(
        "usd",
        "splatpack.formats.usd.format",
        (".usdz", ".usdc", ".usda", ".usd"),
        signature=(b"PXR-USDC", b"#usda "),
        recognises=lambda probe: any(name.endswith((".usd", ".usda", ".usdc")) for name in probe.zip_names),
        read_options=_AXES_READING,
        searched=False,
    ),
    Format(
        "checkpoint",
        "splatpack.formats.checkpoint",
        (".pt", ".ckpt", ".pth"),
        recognises=lambda probe: "data.pkl" in probe.zip_names,
        searched=False,
    ),
)

FOLDER_INDEXES = tuple(ending for format in BUILT_IN for ending in format.endings if ending[0] != ".")
"""The files that make a folder one scene, in order of preference."""

SEED_CLOUDS = frozenset({"input.ply", "points3d.ply", "sparse_pc.ply"})
"""The plain point clouds that training starts from, which trainers leave beside their results."""

_formats = {format.name: format for format in BUILT_IN}


def register_format(format: Format) -> None:
    """Add a format for this process. A name that is taken is refused."""
    if _formats.setdefault(format.name, format) != format:
        raise OptionError(f"there is already a format named {format.name!r}")


@functools.cache
def _load_plugins() -> None:
    """Scanning the installed packages is slow, so it waits for a name or a file that could be a plugin's."""
    from importlib.metadata import entry_points

    for entry in entry_points(group="splatpack.formats"):
        try:
            register_format(entry.load())
        except (ImportError, AttributeError) as error:
            raise OptionError(f"the format plugin {entry.value} cannot be loaded: {error}") from error


def all_formats(plugins: bool = True) -> list[Format]:
    """Every format; without `plugins`, those known so far, sparing the scan of installed packages."""
    if plugins:
        _load_plugins()
    return list(_formats.values())


def get_format(name: str) -> Format:
    """The format with this name or file ending, such as "compressed_ply" or "glb"."""
    key = str(name).lower().lstrip(".")
    if key.replace("-", "_") in _formats:
        return _formats[key.replace("-", "_")]
    for format in all_formats():
        if key == format.name or f".{key}" in format.endings:
            return format
    raise OptionError(f"there is no format named {name!r}; choose from {', '.join(_formats)}")


def split_ending(name: str) -> tuple[str, Format | None]:
    """A file name without its format's ending, and that format; or the whole name and None."""

    def matches() -> list[tuple[int, Format]]:
        endings = [(ending, format) for format in _formats.values() for ending in format.endings]
        return [(len(ending), format) for ending, format in endings if name.lower().endswith(ending)]

    if not matches() or os.path.basename(name).count(".") > 1:  # A plugin's may be longer, as .lab.ply is.
        _load_plugins()
    length, format = max(matches(), key=lambda match: match[0], default=(0, None))
    return name[: len(name) - length], format


def output_format(location: Location, format: str | None = None) -> Format:
    """The format to write: the one named, or the one that the location's ending stands for."""
    if format is not None:
        return get_format(format)
    name = file_name(location)
    if found := split_ending(name)[1]:
        return found
    endings = ", ".join(ending for known in _formats.values() for ending in known.endings)
    raise OptionError(
        f"{name}: the name does not tell the format; give --format, or end it in one of {endings}"
    )


def scene_format(name: str) -> Format | None:
    """The format that a file in a folder or an archive has by its name, if it is named like a scene."""
    stem, format = split_ending(without_packing(os.path.basename(name)))
    is_index = format and name.lower().endswith(".json")
    return None if (is_index and stem) or not (format and format.searched) else format
