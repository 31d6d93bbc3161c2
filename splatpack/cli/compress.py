"""`splatpack compress`."""

from pathlib import Path
from typing import Any

from splatpack.api import compress
from splatpack.cli.command import Argument, command, options_of
from splatpack.cli.options import BATCH, EDITING, READING, SCHEDULER, Batch, Writing, writing
from splatpack.formats.registry import SPK
from splatpack.jobs.convert import default_output
from splatpack.runtime.report import Report

_PATHS = "A scene or a trainer's output folder, then the output. With --out-dir, inputs only."


@command(
    Argument("paths", "IN [OUT]", _PATHS, nargs=-1),
    options_of(compress, SCHEDULER),
    BATCH,
    READING,
    writing(rate_controlled=True),
    EDITING,
)
def main(
    paths: tuple[str, ...], batch: Batch, writing: Writing, cameras: Any = None, **options: Any
) -> Report:
    """Make a scene small, spending bits where rendered views show them.

    a.ply gives a.spk. OUT may also end in .spz, .sog or .compressed.ply, for viewers that read those.
    After an interruption, the same command resumes a long job.
    """

    def run(scene: str, output: str, poses: Any) -> Any:
        return compress(scene, output, cameras=poses, **options | writing.keywords(output))

    batch.check_edits(options["edits"])
    if batch.out_dir is None:
        scene, output = batch.input_and_output(paths)
        return run(scene, default_output(scene, writing.ending(SPK)) if output is None else output, cameras)

    from splatpack.jobs.arguments import cameras_beside
    from splatpack.jobs.batch import Entry, plan_batch, run_batch
    from splatpack.jobs.trainers import training_root

    preset = options.get("preset")

    def run_entry(entry: Entry) -> Any:
        renders = preset == "adaptive" or (preset is None and options.get("sh") in (None, "none"))
        own_poses = cameras is None and renders and entry.searched and training_root(Path(entry.input))
        return run(entry.input, entry.output, cameras_beside(Path(entry.input)) if own_poses else cameras)

    ending, archive = batch.to or writing.ending(SPK), preset == "lossless"
    plan = plan_batch(paths, batch.out_dir, ending, [SPK.name], archive=archive, copy_rest=batch.copy_rest)
    return run_batch(plan, run_entry, options.get("force", False))
