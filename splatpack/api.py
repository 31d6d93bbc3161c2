"""The functions that `splatpack` exports. Wherever a location is taken, it is a path, a URL or a binary file.

Those that write also take `threads`, `memory`, `scratch` and `scheduler`, as `splatpack.resources` does.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from splatpack.edit.settings import Edits
from splatpack.errors import OptionError
from splatpack.formats.registry import open_source
from splatpack.jobs.arguments import cameras_in, limited, loaded_cameras, stream_format
from splatpack.jobs.convert import convert_input, default_output
from splatpack.jobs.reports import CompressReport, ConvertReport
from splatpack.jobs.scenes import Input, Scene, as_source, locate
from splatpack.jobs.settings import CompressSettings
from splatpack.runtime.locations import Location
from splatpack.runtime.resources import parse_size
from splatpack.scene import Splats
from splatpack.source import Source

if TYPE_CHECKING:
    from splatpack.jobs.info import InfoReport
    from splatpack.render.camera_files import Cameras

__all__ = ["as_source", "compress", "convert", "decompress", "info", "open", "read", "write"]


def open(location: Location, format: str | None = None, **options: Any) -> Source:
    """Read a scene's header, and leave its splats to `.blocks()`. Use in `with`.

    The format is told from the content. `options` are those of the format's reader.
    """
    return open_source(locate(location), format, **options)


def read(location: Location, format: str | None = None, **options: Any) -> Splats:
    """A whole scene, in memory. See `open`."""
    with limited(options), open(location, format, **options) as source:
        return source.read()


def write(
    location: Location,
    scene: Splats | Source,
    format: str | None = None,
    *,
    force: bool = False,
    **options: Any,
) -> ConvertReport:
    """Write every splat, in the format that the name's ending stands for. `options` go to its writer.

    The file appears whole or not at all, and replaces another only with `force`.
    """
    if not isinstance(scene, Splats | Source):
        raise OptionError("write takes the location first, then the scene; convert goes from file to file")
    return convert(scene, location, format=format, force=force, **options)


def convert(
    scenes: Scene | Sequence[Scene],
    output: Location,
    *,
    edits: Edits | None = None,
    format: str | None = None,
    force: bool = False,
    read_options: dict[str, Any] | None = None,
    **options: Any,
) -> ConvertReport:
    """As `write`, block by block from any scenes, which are merged and then edited."""
    _check_order("convert", output)
    with limited(options), Input(scenes, edits, read_options) as scene:
        return convert_input(scene, output, format, force, options)


def compress(
    scene: Scene,
    output: Location | None = None,
    *,
    quality: float | None = None,
    size: int | str | None = None,
    cameras: Cameras | None = None,
    refine: bool = False,
    refine_steps: int | None = None,
    lod: bool = False,
    preset: str | None = None,
    sh: str | None = None,
    sh_degree: int | None = None,
    edits: Edits | None = None,
    format: str | None = None,
    force: bool = False,
    read_options: dict[str, Any] | None = None,
    **options: Any,
) -> CompressReport:
    """Make a scene small: to `quality` in dB of rendered PSNR, or to at most `size`, such as "5MB".

    `scene` may be a trainer's output folder, whose poses then serve as `cameras`. `output` defaults to
    the input's name with ".spk". `preset` is "adaptive" unless `sh` or a `codec` asks for a fixed one.
    """
    from splatpack.jobs.compress import compress_input

    _check_order("compress", output)
    edits = edits or Edits()
    output = default_output(scene, ".spk") if output is None else output
    format = format or stream_format(output, "spk")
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
    with limited(options):
        settings = CompressSettings(
            preset=preset,
            quality=None if quality is None else float(quality),
            size=None if size is None else parse_size(size),
            cameras=loaded_cameras(cameras),
            refine=refine or refine_steps is not None,
            refine_steps=refine_steps,
            sh_degree=sh_degree if preset == "adaptive" else None,
            lod=lod,
            sh=sh,
            options=options,
        )
        edits = replace(edits, sh_degree=None if preset == "adaptive" else sh_degree)
        with Input(scene, edits, read_options) as opened:
            return compress_input(opened, output, format, force, settings)


def decompress(
    location: Location,
    output: Location | None = None,
    *,
    partial: bool = False,
    box: Sequence[float] | None = None,
    format: str | None = None,
    force: bool = False,
    **options: Any,
) -> ConvertReport:
    """Decode a scene, by default into a PLY named like the input with ".decoded.ply".

    `partial` reads what is intact of a cut or damaged `.spk`. `box` is the least and the greatest corner
    of the splats to keep; of a `.spk`, only the blocks that touch it are fetched.
    """
    output = default_output(location, ".decoded.ply") if output is None else output
    format = format or stream_format(output, "ply")
    edits, read_options = Edits(box=box), {"partial": True} if partial else {}
    return convert(
        location, output, edits=edits, format=format, force=force, read_options=read_options, **options
    )


def info(scene: Scene, stats: bool = False, **options: Any) -> InfoReport:
    """What a scene's header says. `stats` reads every splat, for bounds, histograms and byte budget."""
    from splatpack.jobs.info import describe

    with limited(options), Input(scene, options=options) as opened:
        return describe(opened, stats)


def _check_order(function: str, output: object) -> None:
    if isinstance(output, Splats | Source):
        raise OptionError(f"{function} takes the scene first, then the output")
