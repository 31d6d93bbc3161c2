"""`splatpack compare`."""

from typing import Any

from splatpack.cli.command import Argument, command, flag, options_of
from splatpack.cli.options import LPIPS_WEIGHTS, READING
from splatpack.jobs.compare import compare
from splatpack.runtime.report import Report


@command(
    Argument("a", "A", "The original scene, in any format."),
    Argument("b", "[B]", "The scene to measure against it. Optional with --photos.", required=False),
    options_of(compare, flag("lpips_weights", LPIPS_WEIGHTS)),
    READING,
)
def main(lpips: bool = False, lpips_weights: str | None = None, **options: Any) -> Report:
    """Render two scenes from the same views, and measure how they differ."""
    return compare(lpips=lpips_weights or lpips, **options)
