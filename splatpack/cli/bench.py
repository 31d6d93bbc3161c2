"""`splatpack bench`."""

from typing import Annotated

from splatpack.cli.parameters import Argument, Option, option
from splatpack.errors import OptionError
from splatpack.runtime.report import Report

_CAMERAS = "Test cameras to judge with; no codec sees them. Once, or once for each scene. Default: generated."
_TRAIN = "Training cameras: adds curves of compress that use them. Once, or once for each scene."
_ONLY = "Run only these codecs: names or patterns, such as 'spk-*,sog'."


def command(
    scenes: Annotated[list[str], Argument(metavar="SCENE...", help="Scenes in any format.")],
    out: Annotated[str, option("DIR", "Folder for the results. A sweep there is resumed.")],
    codecs: Annotated[list[str] | None, option("FILE", "A TOML file of further codecs.")] = None,
    peers: Annotated[bool, Option("--peers", help="Add splat-transform, gsply and GaussForge.")] = False,
    only: Annotated[list[str] | None, option("NAMES", _ONLY)] = None,
    quality: Annotated[str, option("DB,...", "Targets of the adaptive codecs.")] = "34,38,42,46",
    anchor: Annotated[str | None, option("NAME", "Anchor of the BD-rates. Default: sog.")] = None,
    cameras: Annotated[list[str] | None, option("PATH", _CAMERAS)] = None,
    train_cameras: Annotated[list[str] | None, option("PATH", _TRAIN)] = None,
    refine: Annotated[bool, Option("--refine", help="Add curves of compress --refine. Slow.")] = False,
    name: Annotated[list[str] | None, option("TEXT", "What to call each scene.")] = None,
    views: Annotated[int | None, option("N", "Views to generate, or to pick from --cameras.")] = None,
    timeout: Annotated[float, option("SECONDS", "Limit for each encode and decode.")] = 600,
    repeats: Annotated[int, option("N", "Time each step N times, and keep the best.")] = 1,
    keep: Annotated[bool, Option("--keep", help="Keep the encoded files, in DIR/files.")] = False,
    force: Annotated[bool, Option("--force", "-f", help="Measure again what DIR already holds.")] = False,
) -> Report:
    """Sweep every format and preset, and outside codecs, over scenes.

    Writes results.json, results.csv, rate-distortion plots and report.html.
    """
    from splatpack.bench.sweep import bench

    try:
        qualities = [float(part) for part in quality.split(",")]
    except ValueError as error:
        raise OptionError(f"--quality is a list of PSNRs in dB, such as 34,38,42, not {quality!r}") from error
    patterns = [part.strip() for names in only for part in names.split(",")] if only else None
    if name and not len(set(name)) == len(name) == len(scenes):
        raise OptionError(f"give a different --name for each of the {len(scenes)} scenes")
    return bench(
        dict(zip(name, scenes, strict=True)) if name else scenes,
        out,
        codecs=codecs,
        peers=peers,
        only=patterns,
        qualities=qualities,
        anchor=anchor,
        cameras=cameras,
        train_cameras=train_cameras,
        refine=refine,
        views=views,
        timeout=timeout,
        repeats=repeats,
        keep=keep,
        force=force,
    )
