"""Where a tileset lies on the globe.

A tileset has +z up. Its root's transform takes it to Earth-centred coordinates in metres (EPSG:4978).
"""

from __future__ import annotations

import math
import warnings
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from splatpack.errors import OptionError

TILE_AXES = "LBU"
"""What glTF's axes become by the turn from +y up to +z up that 3D Tiles gives all content."""
MAP_AXES = "RFU"
"""East, north and up."""

_RADIUS, _FLATTENING = 6_378_137.0, 1 / 298.257223563  # WGS 84.
_ECCENTRICITY2 = _FLATTENING * (2 - _FLATTENING)
_MOST_HEIGHT = 100_000.0
"""In metres, above or below the ellipsoid. A point any farther from it is not on the globe."""
_STEP = 10.0
"""In the units of a CRS, for its derivatives: far above rounding, and far below the Earth's curvature."""


class Place(NamedTuple):
    """Degrees north and east, metres above the WGS 84 ellipsoid, and degrees clockwise from north."""

    latitude: float
    longitude: float
    height: float
    heading: float = 0.0

    @classmethod
    def parse(cls, given: str | Sequence[float]) -> Place:
        try:
            place = cls(*map(float, given.split(",") if isinstance(given, str) else given))
        except (TypeError, ValueError):
            raise OptionError(f"--place takes LAT,LON,HEIGHT[,HEADING], not {given!r}") from None
        if not (np.abs(place) <= (90, 360, _MOST_HEIGHT, 360)).all():
            raise OptionError(
                f"--place takes a latitude within ±90°, a longitude and heading within ±360° and a height "
                f"within ±{_MOST_HEIGHT:,.0f} m, not {given!r}"
            )
        return place

    @classmethod
    def at(cls, point: np.ndarray) -> Place | None:
        """The place of an Earth-centred point, if that is near the surface."""
        x, y, z = point.tolist()
        across, latitude = math.hypot(x, y), 0.0
        for _ in range(8):  # Each round gains over two digits.
            latitude = math.atan2(z + _ECCENTRICITY2 * _normal_radius(latitude) * math.sin(latitude), across)
        height = across * math.cos(latitude) + z * math.sin(latitude) - _RADIUS**2 / _normal_radius(latitude)
        place = cls(math.degrees(latitude), math.degrees(math.atan2(y, x)), height)
        return place if abs(height) <= _MOST_HEIGHT else None

    def frame(self) -> np.ndarray:
        """The 4×4 matrix to Earth-centred coordinates, from `MAP_AXES` whose front is the heading."""
        latitude, longitude, heading = np.radians([self.latitude, self.longitude, self.heading])
        east = np.array([-np.sin(longitude), np.cos(longitude), 0])
        up = np.array([*np.cos(latitude) * np.array([east[1], -east[0]]), np.sin(latitude)])
        front = np.cos(heading) * np.cross(up, east) + np.sin(heading) * east
        radii = _normal_radius(latitude) * np.array([1, 1, 1 - _ECCENTRICITY2])
        matrix = np.eye(4)
        matrix[:3] = np.column_stack([np.cross(front, up), front, up, (radii + self.height) * up])
        return matrix

    def __str__(self) -> str:
        return f"{self.latitude:.8f},{self.longitude:.8f},{self.height:.3f}"


def _normal_radius(latitude: float) -> float:
    return _RADIUS / math.sqrt(1 - _ECCENTRICITY2 * math.sin(latitude) ** 2)


def crs_frame(name: str, crs: str, point: np.ndarray) -> tuple[np.ndarray, list[str]]:
    """The 4×4 matrix to Earth-centred coordinates from offsets to `point` in a CRS, and any notes.

    It is the projection's tangent at that point, so it has the grid's scale and its angle to true north.
    `name` is the scene's, for messages.
    """
    remedy = "give --place LAT,LON,HEIGHT"
    try:
        import pyproj
        from pyproj.transformer import TransformerGroup
    except ImportError:
        raise OptionError(
            f"{name}: placing it by its CRS needs pyproj; run `pip install 'splatpack[geo]'`, or {remedy}"
        ) from None
    try:
        system = pyproj.CRS.from_user_input(crs)
        if not (system.is_projected or system.is_geocentric):
            raise OptionError(f"{name}: its CRS, {system.name}, is not a map grid in lengths; {remedy}")
        # A splat has one unit along all its axes, whichever the CRS gives its heights.
        lengths = [axis.unit_conversion_factor for axis in system.to_3d().axis_info]
        rise = lengths[0] / lengths[2]
        start = point * [1, 1, rise if len(system.axis_info) == 2 else 1]
        steps = _STEP * np.diag([1, 1, rise])
        to_globe = pyproj.Transformer.from_crs(system.to_3d(), "EPSG:4978", always_xy=True)
        ends = np.array(to_globe.transform(*(start + np.vstack([np.zeros(3), steps, -steps])).T))
        with warnings.catch_warnings(action="ignore"):  # It warns of the missing grid that the note names.
            exact = not system.is_compound or TransformerGroup(system, "EPSG:4978").best_available
    except pyproj.exceptions.ProjError as error:
        raise OptionError(f"{name}: its CRS cannot be used ({str(error)[:200]!r}); {remedy}") from error
    if not np.isfinite(ends).all() or (place := Place.at(ends[:, 0])) is None:
        raise OptionError(f"{name}: its origin is no place on the globe in {system.name}; {remedy}")
    matrix = np.eye(4)
    matrix[:3] = np.column_stack([(ends[:, 1:4] - ends[:, 4:]) / (2 * _STEP), ends[:, 0]])
    if np.linalg.det(matrix) <= 0:
        raise OptionError(f"{name}: its CRS, {system.name}, is left-handed; use --mirror, and {remedy}")
    notes = [f"Placed at {place}, by its CRS ({system.name})."]
    if len(system.axis_info) == 2:
        notes.append("The CRS has no vertical datum, so heights are taken to be above the ellipsoid.")
    elif not exact:
        notes.append("PROJ lacks a grid for this CRS, so the height may be off by tens of metres.")
    return matrix, notes
