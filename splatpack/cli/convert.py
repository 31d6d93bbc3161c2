"""`splatpack convert`."""

from collections.abc import Sequence
from typing import Any

from splatpack.api import convert
from splatpack.cli.command import Argument, command, options_of
from splatpack.cli.options import BATCH, EDITING, READING, SCHEDULER, Batch, Writing, writing
from splatpack.errors import OptionError
from splatpack.formats.registry import SPK
from splatpack.runtime.report import Report

_PATHS = "Scenes in any format, then the output. With --out-dir, inputs only."


@command(
    Argument("paths", "IN... OUT", _PATHS, nargs=-1),
    options_of(convert, SCHEDULER),
    BATCH,
    READING,
    writing(),
    EDITING,
)
def main(paths: tuple[str, ...], batch: Batch, writing: Writing, **options: Any) -> Report:
    """Write a scene in the format that OUT's ending stands for, at that format's usual precision.

    Every splat is kept, and into .spk every bit. Several inputs are merged. Edits apply in the order in
    which they are listed below.
    """

    def run(inputs: Sequence[str], output: str) -> Any:
        return convert(inputs, output, **options | writing.keywords(output))

    batch.check_edits(options["edits"])
    if batch.out_dir is None:
        batch.check_single(paths)
        if len(paths) > 1:
            return run(paths[:-1], paths[-1])
    if batch.out_dir is None or batch.to is None:
        raise OptionError("convert takes IN... OUT, or for a batch IN... --out-dir DIR --to ENDING")
    from splatpack.jobs.batch import plan_batch, run_batch

    archive = f".{batch.to.lower().lstrip('.')}" in SPK.endings
    plan = plan_batch(paths, batch.out_dir, batch.to, archive=archive, copy_rest=batch.copy_rest)
    return run_batch(plan, lambda entry: run([entry.input], entry.output), options.get("force", False))
