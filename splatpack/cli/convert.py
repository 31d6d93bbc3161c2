"""`splatpack convert`."""

from typing import Annotated, Any

from splatpack.cli.edit_options import with_edit_options
from splatpack.cli.format_options import Writing, with_read_options, with_write_options
from splatpack.cli.options import CopyRest, Force, OutDir, Scheduler, To, check_single
from splatpack.cli.parameters import Argument
from splatpack.edit.settings import Edits
from splatpack.errors import OptionError
from splatpack.runtime.report import Report


@with_edit_options
@with_write_options
@with_read_options
def command(
    paths: Annotated[
        list[str],
        Argument(
            metavar="IN... OUT", help="Scenes in any format, then the output. With --out-dir, inputs only."
        ),
    ],
    edits: Edits,
    reading: dict[str, Any],
    writing: Writing,
    force: Force = False,
    out_dir: OutDir = None,
    to: To = None,
    copy_rest: CopyRest = False,
    scheduler: Scheduler = None,
) -> Report:
    """Write a scene in the format that OUT's ending stands for, at that format's usual precision.

    Every splat is kept, and into .spk every bit. Several inputs are merged. Edits apply in the order in
    which they are listed below.
    """
    from splatpack.api import convert

    def run(inputs: list[str], output: str) -> Any:
        options = writing.keywords(output) | {"scheduler": scheduler}
        return convert(inputs, output, edits=edits, force=force, read_options=reading, **options)

    if out_dir is None:
        check_single(paths, to, copy_rest)
        if len(paths) > 1:
            return run(paths[:-1], paths[-1])
    if out_dir is None or to is None:
        raise OptionError("convert takes IN... OUT, or for a batch IN... --out-dir DIR --to ENDING")
    from splatpack.jobs.batch import plan_batch, run_batch

    plan = plan_batch(paths, out_dir, to, archive=to.lower().lstrip(".") == "spk", copy_rest=copy_rest)
    return run_batch(plan, lambda entry: run([entry.input], entry.output), force)
