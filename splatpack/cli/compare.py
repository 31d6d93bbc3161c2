"""`splatpack compare`."""

from typing import Annotated

from splatpack.cli.options import Background, CameraPath, Force, parse_background
from splatpack.cli.parameters import Argument, Option, option
from splatpack.runtime.report import Report


def command(
    a: Annotated[str, Argument(metavar="A", help="The original scene, in any format.")],
    b: Annotated[
        str | None, Argument(metavar="[B]", help="The scene to measure against it. Optional with --photos.")
    ] = None,
    cameras: CameraPath = None,
    photos: Annotated[
        str | None, option("DIR", "Score against the cameras' photos, or a dataset's test photos.")
    ] = None,
    views: Annotated[
        int | None, option("N", "How many views. Default: every camera, or 24 generated ones.")
    ] = None,
    width: Annotated[int | None, option("PIXELS", "Render at this width.")] = None,
    background: Background = None,
    lpips: Annotated[bool, Option("--lpips", help="Also measure LPIPS; needs splatpack[lpips].")] = False,
    lpips_weights: Annotated[
        str | None, option("PATH", "Measure LPIPS with these VGG-16 weights, not Hugging Face's.")
    ] = None,
    images: Annotated[
        str | None, option("DIR", "Write a side-by-side and an error image of each view here.")
    ] = None,
    force: Force = False,
) -> Report:
    """Render two scenes from the same views, and measure how they differ."""
    from splatpack.jobs.compare import compare

    shade, perceptual = parse_background(background), lpips_weights or lpips
    return compare(
        a,
        b,
        cameras,
        photos,
        views=views,
        width=width,
        background=shade,
        lpips=perceptual,
        images=images,
        force=force,
    )
