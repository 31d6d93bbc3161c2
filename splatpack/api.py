"""The functions that `splatpack` exports. Wherever a location is taken, it is a path, a URL or a binary file.

Each also takes `threads`, `memory`, `scratch` and `scheduler`, as `splatpack.resources` does; `progress`, a
function of the fraction done; and `cancel`, an event. Those that read take the reading options, such as
`activated`, and any other option of the reader in `read_options`.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Any

from splatpack.edit.settings import Edits
from splatpack.errors import OptionError
from splatpack.formats.reading import open_source
from splatpack.formats.registry import PLY, SPK
from splatpack.jobs.arguments import cameras_in, loaded_cameras, stream_format
from splatpack.jobs.convert import convert_input, default_output
from splatpack.jobs.options import TRAINING_CAMERAS, Force, RefineSteps, public
from splatpack.jobs.reports import CompressReport, ConvertReport
from splatpack.jobs.scenes import Input, Scene, as_source, locate
from splatpack.jobs.settings import CompressSettings, checked_weights
from splatpack.lod.options import TreeOptions, parse_levels
from splatpack.runtime.amounts import parse_count
from splatpack.runtime.locations import Location
from splatpack.runtime.options import Option
from splatpack.runtime.resources import parse_size
from splatpack.scene import Splats
from splatpack.source import Source

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from splatpack.jobs.info import InfoReport
    from splatpack.render.camera_files import Cameras

__all__ = ["as_source", "compress", "convert", "decompress", "info", "open", "read", "write"]


@public("reader", works=False)
def open(
    location: Location,
    format: str | None = None,
    *,
    read_options: dict[str, Any] | None = None,
    **options: Any,
) -> Source:
    """Read a scene's header, and leave its splats to `.blocks()`. Use in `with`.

    The format is told from the content. `options` are those of the format's reader.
    """
    return _open(location, format, read_options)


@public("reader")
def read(
    location: Location,
    format: str | None = None,
    *,
    read_options: dict[str, Any] | None = None,
    **options: Any,
) -> Splats:
    """A whole scene, in memory. See `open`."""
    with _open(location, format, read_options) as source:
        return source.read()


@public("writer")
def write(
    location: Location,
    scene: Splats | Source,
    format: str | None = None,
    *,
    force: Force = False,
    **options: Any,
) -> ConvertReport:
    """Write every splat, in the format that the name's ending stands for. `options` go to its writer.

    The file appears whole or not at all, and replaces another only with `force`.
    """
    if not isinstance(scene, Splats | Source):
        raise OptionError("write takes the location first, then the scene; convert goes from file to file")
    with Input(scene) as opened:
        return convert_input(opened, location, format, force, options)


@public("writer")
def convert(
    scenes: Scene | Sequence[Scene],
    output: Location,
    *,
    edits: Edits | None = None,
    cameras: Annotated[
        Cameras | None, Option("PATH", "The training poses, to tell --upright what is up.")
    ] = None,
    format: str | None = None,
    force: Force = False,
    read_options: dict[str, Any] | None = None,
    **options: Any,
) -> ConvertReport:
    """As `write`, block by block from any scenes, which are merged and then edited."""
    _check_order("convert", output)
    if edits and edits.upright:
        listed: Sequence[Any] = scenes if isinstance(scenes, list | tuple) else [scenes]
        cameras = cameras_in(listed[0]) if cameras is None and len(listed) == 1 else cameras
    elif cameras is not None:
        raise OptionError("convert uses --cameras only for --upright")
    with Input(scenes, edits, read_options) as scene:
        return convert_input(scene, output, format, force, options, loaded_cameras(cameras))


@public("writer")
def compress(
    scene: Scene,
    output: Location | None = None,
    *,
    quality: Annotated[
        float | None, Option("DB", "Rendered PSNR to reach: 34 is a preview, 48 all but exact. Default: 42.")
    ] = None,
    size: Annotated[int | str | None, Option("SIZE", "The most bytes, such as 5MB.")] = None,
    max_splats: Annotated[int | str | None, Option("N", "The most splats, such as 500k.")] = None,
    time_limit: Annotated[float | None, Option("SECONDS", "Write the best file found in this time.")] = None,
    strict: Annotated[bool, Option("A missed target is an error, and nothing is written.")] = False,
    cameras: Annotated[Cameras | None, TRAINING_CAMERAS] = None,
    weights: ArrayLike | None = None,
    per_splat: bool = False,
    merge: Annotated[bool, Option("Every output splat is one source splat.", flags=["--no-merge"])] = True,
    keep_all: Annotated[bool, Option("Neither merge nor drop any splat.")] = False,
    refine: Annotated[
        bool, Option("Smaller and much slower: fit fewer splats to the source's renders.")
    ] = False,
    refine_steps: RefineSteps = None,
    lod: Annotated[bool, Option("Store levels of detail, coarse first, for streaming.")] = False,
    levels: Annotated[
        str | Sequence[str | float] | None,
        Option("LIST", "The coarser levels, as shares or counts: 50%,25%,100k.", parse=str),
    ] = None,
    chunk_splats: Annotated[
        int | str | None, Option("N", "The most splats in a streamed part, tile or block.")
    ] = None,
    environment: Annotated[bool, Option("Set the sky apart from the levels, to be drawn with each.")] = False,
    preset: Annotated[
        str | None,
        Option("NAME", "adaptive (the default), or one that keeps every splat: chunked, half, lossless."),
    ] = None,
    sh: Annotated[
        str | None, Option("CODING", "How a fixed preset stores SH: half, 8bit, spz, codebook:K or none.")
    ] = None,
    sh_degree: int | None = None,
    edits: Edits | None = None,
    format: str | None = None,
    force: Force = False,
    read_options: dict[str, Any] | None = None,
    **options: Any,
) -> CompressReport:
    """Make a scene small: to `quality` in dB of rendered PSNR, or to at most `size`, such as "5MB".

    Of `quality`, `size`, `max_splats` and `time_limit`, whichever binds first holds. `weights` says, for each
    splat, how much more or less it matters than the renders say. `per_splat` asks for `report.splats`.
    `scene` may be a trainer's output folder, whose poses then serve as `cameras`. `output` defaults to
    the input's name with ".spk". `preset` is "adaptive" unless `sh` or a `codec` asks for a fixed one.
    """
    from splatpack.jobs.compress import compress_input

    _check_order("compress", output)
    edits = edits or Edits()
    output = default_output(scene, SPK.endings[0]) if output is None else output
    format = format or stream_format(output, SPK.name)
    sh_degree = edits.sh_degree if sh_degree is None else sh_degree
    if options.get("codec") is None:
        options.pop("codec", None)
    elif preset is not None:
        raise OptionError("give a preset or a codec, not both")
    if sh == "none" and preset in (None, "adaptive") and "codec" not in options:
        sh, sh_degree = None, 0
    preset = preset or ("adaptive" if sh is None and "codec" not in options else "chunked")
    if cameras is None and preset == "adaptive":
        cameras = cameras_in(scene)
    chunk_splats = None if chunk_splats is None else parse_count(chunk_splats)
    tree = TreeOptions(parse_levels(levels), chunk_splats, environment)
    settings = CompressSettings(
        preset=preset,
        quality=None if quality is None else float(quality),
        size=None if size is None else parse_size(size),
        max_splats=None if max_splats is None else parse_count(max_splats),
        time_limit=time_limit,
        strict=strict,
        cameras=loaded_cameras(cameras),
        weights=None if weights is None else checked_weights(weights),
        per_splat=per_splat,
        merge=merge and not keep_all,
        keep_all=keep_all,
        refine=refine or refine_steps is not None,
        refine_steps=refine_steps,
        sh_degree=sh_degree if preset == "adaptive" else None,
        lod=lod or tree != TreeOptions(),
        tree=tree,
        sh=sh,
        options=options,
    )
    edits = replace(edits, sh_degree=None if preset == "adaptive" and not edits.pad_sh else sh_degree)
    with Input(scene, edits, read_options) as opened:
        return compress_input(opened, output, format, force, settings)


@public("writer")
def decompress(
    location: Location,
    output: Location | None = None,
    *,
    partial: bool = False,
    box: Annotated[
        Sequence[float] | None,
        Option(
            "X,Y,Z,X,Y,Z", "Only the splats between two corners. Of a .spk, only those blocks are fetched."
        ),
    ] = None,
    format: str | None = None,
    force: Force = False,
    read_options: dict[str, Any] | None = None,
    **options: Any,
) -> ConvertReport:
    """Decode a scene, by default into a PLY named like the input with ".decoded.ply".

    `partial` reads what is intact of a cut or damaged `.spk`. `box` is the least and the greatest corner
    of the splats to keep; of a `.spk`, only the blocks that touch it are fetched.
    """
    output = default_output(location, ".decoded.ply") if output is None else output
    format = format or stream_format(output, PLY.name)
    _check_order("decompress", output)
    reading = ({"partial": True} if partial else {}) | (read_options or {})
    with Input(location, Edits(box=box), reading) as scene:
        return convert_input(scene, output, format, force, options)


@public("reader")
def info(
    scene: Scene,
    stats: Annotated[bool, Option("Add bounds, histograms and the byte budget.")] = False,
    *,
    read_options: dict[str, Any] | None = None,
    **options: Any,
) -> InfoReport:
    """What a scene's header says. `stats` reads every splat, for bounds, histograms and byte budget."""
    from splatpack.jobs.info import describe

    with Input(scene, options=read_options) as opened:
        return describe(opened, stats)


def _open(location: Location, format: str | None, options: dict[str, Any] | None) -> Source:
    keywords: dict[str, Any] = {"format": format} | (options or {})
    return open_source(locate(location), **keywords)


def _check_order(function: str, output: object) -> None:
    if isinstance(output, Splats | Source):
        raise OptionError(f"{function} takes the scene first, then the output")
