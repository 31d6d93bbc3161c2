"""`splatpack decompress`."""

from typing import Annotated, Any

from splatpack.cli.format_options import Writing, with_write_options
from splatpack.cli.options import CopyRest, Force, OutDir, Scheduler, To, input_and_output, parse_numbers
from splatpack.cli.parameters import Argument, Option, option
from splatpack.runtime.report import Report

_PARTIAL_HELP = "Read what is intact of a damaged .spk, or the first part of a level-of-detail one."
_BOX_HELP = "Only the splats between two corners. Of a .spk, only those blocks are fetched."


@with_write_options
def command(
    paths: Annotated[
        list[str],
        Argument(
            metavar="IN [OUT]", help="A compressed scene, then the output. With --out-dir, inputs only."
        ),
    ],
    writing: Writing,
    partial: Annotated[bool, Option("--partial", help=_PARTIAL_HELP)] = False,
    box: Annotated[str | None, option("X,Y,Z,X,Y,Z", _BOX_HELP)] = None,
    force: Force = False,
    out_dir: OutDir = None,
    to: To = None,
    copy_rest: CopyRest = False,
    scheduler: Scheduler = None,
) -> Report:
    """Turn a compressed scene back into a PLY. a.spk gives a.decoded.ply, never the master's name."""
    from splatpack.api import decompress
    from splatpack.jobs.convert import default_output

    corners, ending = parse_numbers("--box", box), f".decoded{writing.ending('.ply')}"

    def run(scene: str, output: str) -> Any:
        options = writing.keywords(output) | {"scheduler": scheduler}
        return decompress(scene, output, partial=partial, box=corners, force=force, **options)

    if out_dir is None:
        scene, output = input_and_output(paths, to, copy_rest)
        return run(scene, default_output(scene, ending) if output is None else output)
    from splatpack.jobs.batch import plan_batch, run_batch

    plan = plan_batch(paths, out_dir, to or ending, ["ply", "csv", "npz"], archive=True, copy_rest=copy_rest)
    return run_batch(plan, lambda entry: run(entry.input, entry.output), force)
