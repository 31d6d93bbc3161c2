"""A job's edited scene, with the cameras that see it and the file for what its filters remove."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from splatpack.errors import OptionError
from splatpack.formats.registry import output_format
from splatpack.jobs.scenes import Input
from splatpack.runtime.locations import identity, location_path
from splatpack.runtime.outputs import Output
from splatpack.source import Source

if TYPE_CHECKING:
    from splatpack.render.camera import Camera


@contextmanager
def edited_input(
    scene: Input, output: Output, force: bool, cameras: Sequence[Camera] | None = None
) -> Iterator[tuple[Source, tuple[Camera, ...] | None]]:
    """The edited scene, and `cameras` checked against it and moved with it.

    The file of `Edits.save_removed` takes its name only if the block succeeds.
    """
    edits = scene.edits
    if not (cameras or edits.upright or edits.save_removed):
        yield scene.edited(), None
        return
    from splatpack.edit.joining import merge_sources
    from splatpack.edit.plan import split_by_edits
    from splatpack.edit.sources import MappedSource
    from splatpack.jobs.poses import placed_cameras

    notes: list[str] = []
    with ExitStack() as stack:
        if location := edits.save_removed:
            if output.path and identity(output.path) == identity(str(location_path(location))):
                raise OptionError(f"{output.name}: is the output; --save-removed needs a name of its own")
            write_removed = output_format(location, None).checked_writer(location, {})
            removed_file = stack.enter_context(Output(location, force, scene.files()))
        source = merge_sources(scene.originals)
        if cameras:
            cameras, notes = placed_cameras(cameras, source, guiding=True)
        if edits:
            rotations = np.array([camera.rotation for camera in cameras or ()])
            source, removed = split_by_edits(source, edits, rotations)
        if location:
            count = write_removed(removed, removed_file).count
            notes.append(f"Wrote the {count:,} removed splat{'s' * (count != 1)} to {removed_file.name}.")
        if cameras and edits and "matrix" in source.header.details:
            matrix = np.reshape(source.header.details["matrix"], (4, 4))
            cameras = [camera.moved(matrix) for camera in cameras]
        if notes:
            source = MappedSource(source, lambda block: block)  # The caller's own source keeps its header.
            source.header = replace(source.header, notes=(*source.header.notes, *notes))
        yield source, tuple(cameras) if cameras else None
