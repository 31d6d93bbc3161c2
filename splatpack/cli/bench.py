"""`splatpack bench`."""

from typing import Any

from splatpack.bench.sweep import bench
from splatpack.cli.command import Argument, command, flag, options_of
from splatpack.cli.options import LPIPS_WEIGHTS, READING
from splatpack.errors import OptionError
from splatpack.runtime.options import Option
from splatpack.runtime.report import Report


@command(
    Argument("scenes", "SCENE...", "Scenes in any format, or folders of them.", nargs=-1),
    options_of(
        bench,
        flag("name", Option("TEXT", "What to call each scene.", many=True)),
        flag("lpips_weights", LPIPS_WEIGHTS),
    ),
    READING,
)
def main(scenes: tuple[str, ...], name: list[str] | None = None, **options: Any) -> Report:
    """Sweep every format and preset, and outside codecs, over scenes.

    Writes tables as JSON, CSV, Markdown and LaTeX, rate-distortion plots and report.html.
    """
    options["lpips"] = options.pop("lpips_weights", None) or options.get("lpips", False)
    if name and not len(set(name)) == len(name) == len(scenes):
        raise OptionError(f"give a different --name for each of the {len(scenes)} scenes")
    return bench(dict(zip(name, scenes, strict=True)) if name else list(scenes), **options)
