"""`splatpack decompress`."""

from typing import Any

from splatpack.api import decompress
from splatpack.cli.command import Argument, command, options_of
from splatpack.cli.options import BATCH, READING, SCHEDULER, Batch, Writing, writing
from splatpack.formats.registry import PLY, all_formats
from splatpack.jobs.convert import default_output
from splatpack.runtime.report import Report

_PATHS = "A compressed scene, then the output. With --out-dir, inputs only."


@command(
    Argument("paths", "IN [OUT]", _PATHS, nargs=-1),
    options_of(decompress, SCHEDULER),
    BATCH,
    READING,
    writing(),
)
def main(paths: tuple[str, ...], batch: Batch, writing: Writing, **options: Any) -> Report:
    """Turn a compressed scene back into a PLY. a.spk gives a.decoded.ply, never the master's name."""
    ending = f".decoded{writing.ending(PLY)}"

    def run(scene: str, output: str) -> Any:
        return decompress(scene, output, **options | writing.keywords(output))

    if batch.out_dir is None:
        scene, output = batch.input_and_output(paths)
        return run(scene, default_output(scene, ending) if output is None else output)
    from splatpack.jobs.batch import plan_batch, run_batch

    plain = [format.name for format in all_formats() if format.plain]
    plan = plan_batch(
        paths, batch.out_dir, batch.to or ending, plain, archive=True, copy_rest=batch.copy_rest
    )
    return run_batch(plan, lambda entry: run(entry.input, entry.output), options.get("force", False))
