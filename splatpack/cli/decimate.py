"""`splatpack decimate`."""

from typing import Annotated, Any

from splatpack.cli.edit_options import with_edit_options
from splatpack.cli.format_options import Writing, with_read_options, with_write_options
from splatpack.cli.options import Force, Scheduler, TrainingCameras
from splatpack.cli.parameters import Argument, Option, option
from splatpack.edit.settings import Edits
from splatpack.runtime.report import Report

_VIEWS_HELP = "Renders that tell which splats are seen; 0 for none. Default: 32, or 64 with cameras."


@with_edit_options
@with_write_options
@with_read_options
def command(
    scene: Annotated[str, Argument(metavar="IN", help="A scene, or a trainer's output folder.")],
    output: Annotated[str, Argument(metavar="OUT", help="Its ending chooses the format.")],
    keep: Annotated[str, option("SHARE|COUNT", "Such as 25%, 50000 or 1.5M.")],
    edits: Edits,
    reading: dict[str, Any],
    writing: Writing,
    cameras: TrainingCameras = None,
    views: Annotated[int | None, option("N", _VIEWS_HELP)] = None,
    refine: Annotated[bool, Option("--refine", help="Fit the result to the source's renders.")] = False,
    refine_steps: Annotated[int | None, option("N", "Refine for this many steps.")] = None,
    force: Force = False,
    scheduler: Scheduler = None,
) -> Report:
    """Merge splats down to an exact count, keeping brightness and coverage. Edits apply first."""
    from splatpack.jobs.decimate import decimate

    return decimate(
        scene,
        output,
        keep=keep,
        cameras=cameras,
        views=views,
        refine=refine,
        refine_steps=refine_steps,
        edits=edits,
        force=force,
        read_options=reading,
        scheduler=scheduler,
        **writing.keywords(output),
    )
