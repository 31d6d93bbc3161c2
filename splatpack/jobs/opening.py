"""The view that a scene opens on: the one asked for, the one its file records, or one chosen now."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any

from splatpack.errors import OptionError
from splatpack.jobs.options import UP
from splatpack.runtime.options import Option
from splatpack.source import MemorySource, Source

if TYPE_CHECKING:
    from splatpack.optimize.framing.orbit import Orbit
    from splatpack.optimize.framing.sketch import Sketch
    from splatpack.render.camera import Camera

Eye = Annotated[Sequence[float] | None, Option("X,Y,Z", "Look from this point, as in the viewer's address.")]
Target = Annotated[Sequence[float] | None, Option("X,Y,Z", "Look at this point.")]
Up = Annotated[Sequence[float] | None, UP]

_MOST_COORDINATE = 1e30
_MOST_LEVEL_SPLATS = 1_000_000


@dataclass(frozen=True)
class Viewpoint:
    """What the user has fixed of a view, in world coordinates. The rest comes from the opening view."""

    eye: Sequence[float] | None = None
    target: Sequence[float] | None = None
    up: Sequence[float] | None = None

    def __post_init__(self) -> None:
        for flag, point in ("--eye", self.eye), ("--target", self.target):
            if point is not None and not _is_point(point):
                raise OptionError(f"{flag} must be a point: three finite numbers, such as 1,-2,0.5")
        if self.up is not None and not (_is_point(self.up) and math.hypot(*self.up) > 1 / _MOST_COORDINATE):
            raise OptionError("--up must be a direction: three finite numbers, not all zero")
        eye, target = self.eye, self.target
        if eye is not None and target is not None and math.dist(eye, target) <= 1 / _MOST_COORDINATE:
            raise OptionError("--eye and --target must be different points")


def opening_orbit(
    source: Source,
    cameras: Sequence[Camera] | None = None,
    asked: Viewpoint | None = None,
    held: Source | None = None,
) -> Orbit:
    """The capture's `cameras`, or an up that is asked for, overrule a recorded view.

    `held` is the same scene, if the caller has decoded it already.
    """
    from splatpack.optimize.framing.choose import find_orbit, find_up
    from splatpack.optimize.framing.orbit import Orbit

    asked = asked or Viewpoint()
    recorded = None if cameras or asked.up is not None else _recorded_orbit(source)
    source = held or source
    if asked.eye is not None and asked.target is not None:
        up = recorded.up if recorded else find_up(_sketch(source), cameras) if asked.up is None else asked.up
        return Orbit.through(asked.eye, asked.target, up)
    orbit = recorded or find_orbit(_sketch(source), cameras, asked.up)
    if asked.eye is not None:
        return Orbit.through(asked.eye, orbit.target, orbit.up)
    if asked.target is not None:
        return Orbit.through(orbit.eye - orbit.target + asked.target, asked.target, orbit.up, orbit.sweep)
    return orbit


def view_to_record(source: Source, cameras: Sequence[Camera] | None = None) -> dict[str, Any]:
    """The opening view, as a `.spk` keeps it under `view` in its settings."""
    orbit = opening_orbit(source, cameras)
    pose = orbit.pose()
    return {name: pose[name] for name in ("eye", "target", "up")} | {"sweep": round(orbit.sweep)}


def _recorded_orbit(source: Source) -> Orbit | None:
    """Only a file's own view counts: the settings outlive edits, which move or crop the scene."""
    from splatpack.formats.spk.reader import SpkSource
    from splatpack.optimize.framing.orbit import Orbit

    view = source.header.meta.settings.get("view") if isinstance(source, SpkSource) else None
    if not isinstance(view, dict):
        return None
    try:
        given, sweep = Viewpoint(view["eye"], view["target"], view["up"]), float(view.get("sweep", 360))
        is_whole = None not in (given.eye, given.target, given.up) and sweep > 0
    except (KeyError, TypeError, ValueError, OverflowError, OptionError):
        return None
    return Orbit.through(given.eye, given.target, given.up, sweep) if is_whole else None


def _sketch(source: Source) -> Sketch:
    """Of a large level-of-detail file, a coarse level is enough."""
    from splatpack.formats.spk.reader import SpkSource
    from splatpack.optimize.framing.sketch import Sketch

    is_tree = isinstance(source, SpkSource) and source.header.details["lod"]
    if isinstance(source, SpkSource) and is_tree and source.header.count > _MOST_LEVEL_SPLATS:
        from splatpack.lod.hierarchy import Hierarchy

        with Hierarchy(source.file.stream()) as tree:
            root, *finer = tree.levels
            levels = [root, *(level for level in finer if level.count <= _MOST_LEVEL_SPLATS)]
            source = MemorySource(tree.read(levels[-1]))
    return Sketch.of(source)


def _is_point(values: Any) -> bool:
    try:
        return len(values) == 3 and all(abs(value) <= _MOST_COORDINATE for value in values)
    except TypeError:
        return False
