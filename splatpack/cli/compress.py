"""`splatpack compress`."""

from pathlib import Path
from typing import Annotated, Any

from splatpack.cli.edit_options import with_edit_options
from splatpack.cli.format_options import Writing, with_read_options, with_write_options
from splatpack.cli.options import CopyRest, Force, OutDir, Scheduler, To, TrainingCameras, input_and_output
from splatpack.cli.parameters import Argument, Option, option
from splatpack.edit.settings import Edits
from splatpack.runtime.report import Report

_PATHS_HELP = "A scene or a trainer's output folder, then the output. With --out-dir, inputs only."
_SH_HELP = "How a fixed preset stores SH: half, 8bit, spz, codebook:K or none."


@with_edit_options
@with_write_options
@with_read_options
def command(
    paths: Annotated[list[str], Argument(metavar="IN [OUT]", help=_PATHS_HELP)],
    edits: Edits,
    reading: dict[str, Any],
    writing: Writing,
    quality: Annotated[
        float | None, option("DB", "Rendered PSNR to reach: 34 is a preview, 48 all but exact. Default: 42.")
    ] = None,
    size: Annotated[str | None, Option("--size", metavar="SIZE", help="The most bytes, such as 5MB.")] = None,
    cameras: TrainingCameras = None,
    refine: Annotated[
        bool, Option("--refine", help="Smaller and much slower: fit fewer splats to the source's renders.")
    ] = False,
    refine_steps: Annotated[int | None, option("N", "Refine for this many steps.")] = None,
    lod: Annotated[
        bool, Option("--lod", help="Store levels of detail, coarse first, for streaming.")
    ] = False,
    preset: Annotated[
        str | None,
        option("NAME", "adaptive (the default), or one that keeps every splat: chunked, half, lossless."),
    ] = None,
    sh: Annotated[str | None, option("CODING", _SH_HELP)] = None,
    force: Force = False,
    out_dir: OutDir = None,
    to: To = None,
    copy_rest: CopyRest = False,
    scheduler: Scheduler = None,
) -> Report:
    """Make a scene small, spending bits where rendered views show them.

    a.ply gives a.spk. OUT may also end in .spz, .sog or .compressed.ply, for viewers that read those.
    After an interruption, the same command resumes a long job.
    """
    from splatpack.api import compress
    from splatpack.jobs.convert import default_output

    def run(scene: str, output: str, poses: Any) -> Any:
        options: dict[str, Any] = {"preset": preset, "sh": sh, **writing.keywords(output)}
        return compress(
            scene,
            output,
            quality=quality,
            size=size,
            cameras=poses,
            refine=refine,
            refine_steps=refine_steps,
            lod=lod,
            edits=edits,
            force=force,
            read_options=reading,
            scheduler=scheduler,
            **options,
        )

    if out_dir is None:
        scene, output = input_and_output(paths, to, copy_rest)
        return run(
            scene, default_output(scene, writing.ending(".spk")) if output is None else output, cameras
        )

    from splatpack.jobs.batch import Entry, plan_batch, run_batch
    from splatpack.jobs.trainers import find_cameras, training_root

    def run_entry(entry: Entry) -> Any:
        renders = preset == "adaptive" or (preset is None and sh in (None, "none"))
        own_poses = cameras is None and renders and entry.searched and training_root(Path(entry.input))
        return run(entry.input, entry.output, find_cameras(Path(entry.input)) if own_poses else cameras)

    ending = to or writing.ending(".spk")
    plan = plan_batch(paths, out_dir, ending, ["spk"], archive=preset == "lossless", copy_rest=copy_rest)
    return run_batch(plan, run_entry, force)
