"""The trainer's column names, and their mapping to and from `Splats`: shared by PLY, CSV and NPZ."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterator

import numpy as np

from splatpack.codec.stage import SECTIONS
from splatpack.errors import FormatError
from splatpack.scene import ATTRIBUTES, EXACT_SUFFIX, NORMALS, SH_COEFFICIENTS, Splats

Origin = tuple[float, float, float]

RGB = ("red", "green", "blue")
_STANDARD = re.compile(r"n?[xyz]|opacity(_linear)?|red|green|blue|(scale|rot|f_dc|f_rest)_\d{1,6}")
_ALIASES = {"nxx": "nx", "filter_3d": "filter_3D"}


def attribute_columns(sh_degree: int) -> dict[str, list[str]]:
    """The column names of each attribute, in the trainer's order."""
    return {
        "positions": ["x", "y", "z"],
        "sh_dc": [f"f_dc_{i}" for i in range(3)],
        "sh_rest": [f"f_rest_{i}" for i in range(3 * SH_COEFFICIENTS[sh_degree])],
        "opacities": ["opacity"],
        "log_scales": [f"scale_{i}" for i in range(3)],
        "rotations": [f"rot_{i}" for i in range(4)],
    }


def canonical_name(name: str) -> str:
    """A standard column's usual spelling, whatever its case or CloudCompare's prefixes; others as given."""
    bare = name.lower().removeprefix("scalar_").removeprefix("scal_")
    return bare if _STANDARD.fullmatch(bare) else _ALIASES.get(bare, name)


def as_table(block: Splats, attribute: str) -> np.ndarray:
    """An attribute as an (n, columns) view."""
    array = getattr(block, attribute)
    return array.reshape(len(array), math.prod(array.shape[1:]))


def field_offsets(row: np.dtype) -> dict[str, int]:
    """Where each field of a structured type starts."""
    return {name: field[1] for name, field in (row.fields or {}).items()}


class ColumnMap:
    """Where each attribute lies in rows of a structured type. Raises `error(cause)` if one is missing.

    With `keep_doubles`, each standard column of doubles is also kept whole, as an extra column.
    """

    def __init__(
        self, row: np.dtype, error: Callable[[str], FormatError], keep_doubles: bool = False
    ) -> None:
        self._row, self._offsets = row, field_offsets(row)
        self._fields: dict[str, str] = {}
        for field in row.names or ():
            if self._fields.setdefault(canonical_name(field), field) != field:
                raise error(f"has the column {canonical_name(field)} twice")
        names = self._fields.keys()
        rest = sum(bool(re.fullmatch(r"f_rest_\d+", name)) for name in names)
        if rest not in [3 * count for count in SH_COEFFICIENTS]:
            raise error(f"has {rest} f_rest columns; SH degrees 0 to 4 have 0, 9, 24, 45 or 72")
        self.sh_degree = SH_COEFFICIENTS.index(rest // 3)
        self.columns = attribute_columns(self.sh_degree)
        self.round = not names & {"scale_1", "scale_2"} and bool(names & {"scale_0", "scale"})
        """Whether the splats are spheres, with one scale and perhaps no rotation."""
        self.flat = "scale_2" not in names and not self.round
        """Whether the splats are 2DGS discs."""
        self.rgb = "f_dc_0" not in names and "red" in names
        if self.round:
            self.columns["log_scales"] = ["scale_0" if "scale_0" in names else "scale"]
            if "rot_0" not in names:
                self.columns["rotations"] = []
        if self.flat:
            self.columns["log_scales"].pop()
        if self.rgb:
            self.columns["sh_dc"] = list(RGB)
        opacity = next((name for name in ("opacity_linear", "opacity", "alpha") if name in names), "opacity")
        self.columns["opacities"], self.linear_opacity = [opacity], opacity != "opacity"
        used = [name for group in self.columns.values() for name in group]
        if missing := [name for name in used if name not in names]:
            raise error(_diagnose(set(names), missing))
        self._extras = {name: field for name, field in self._fields.items() if name not in (*used, "opacity")}
        for name in used if keep_doubles else ():
            if self.dtype(name).itemsize == 8 and name not in (*RGB, "opacity_linear", "alpha", "scale"):
                self._extras[name + EXACT_SUFFIX] = self._fields[name]
        self.extras = {name: row[field].newbyteorder("=") for name, field in self._extras.items()}
        """The types of the extra columns, by name."""
        self._runs = {attribute: list(self._find_runs(self.columns[attribute])) for attribute in ATTRIBUTES}

    def dtype(self, name: str) -> np.dtype:
        return self._row[self._fields[name]]

    def kind(self, attribute: str) -> str:
        """NumPy's letter for the type that holds all of an attribute's columns; "f" if it has none."""
        types = [self.dtype(name) for name in self.columns[attribute]]
        return np.result_type(*types).kind if types else "f"

    def sections(self, count: int, size: int) -> dict[str, int]:
        """Where the bytes go in a file of `size` bytes that holds `count` packed rows."""
        sections = {
            SECTIONS[attribute]: count * sum(self.dtype(name).itemsize for name in names)
            for attribute, names in self.columns.items()
        }
        body = count * self._row.itemsize
        return {**sections, "extras": body - sum(sections.values()), "other": size - body}

    def values(self, rows: np.ndarray, attribute: str) -> np.ndarray:
        """An attribute's columns as the file has them, in float64."""
        with np.errstate(invalid="ignore"):  # Widening a signalling NaN would warn.
            return np.stack(
                [rows[self._fields[name]] for name in self.columns[attribute]], 1, dtype=np.float64
            )

    def _find_runs(self, names: list[str]) -> Iterator[tuple[int, int, str]]:
        """Column, length and first field of each run of adjacent float32 fields, or of each other field."""
        offsets = [self._offsets[self._fields[name]] for name in names]
        plain = [self.dtype(name) == np.float32 for name in names]
        start = 0
        for i in range(1, len(names) + 1):
            if i == len(names) or not (plain[i - 1] and plain[i] and offsets[i] == offsets[i - 1] + 4):
                yield start, i - start, self._fields[names[start]]
                start = i

    def fill(self, rows: np.ndarray, block: Splats, shift: Origin = (0, 0, 0)) -> None:
        """Put contiguous `rows` into `block`, subtracting `shift` from the positions before they narrow."""
        with np.errstate(over="ignore", invalid="ignore"):
            for attribute, runs in self._runs.items():
                table = as_table(block, attribute)
                for column, length, field in runs:
                    if length == 1:
                        table[:, column] = rows[field]
                    else:  # One opaque item a row: NumPy moves those several times faster than short rows.
                        run, offset = f"V{4 * length}", self._offsets[field]
                        table[:, column : column + length].view(run)[:, 0] = rows.getfield(run, offset)
            if any(shift):
                block.positions[...] = self.values(rows, "positions") - shift
        if self.flat:
            block.log_scales[:, 2] = -np.inf
        if self.round:
            block.log_scales[:, 1:] = block.log_scales[:, :1]
        if not self.columns["rotations"]:
            block.rotations[...] = (1, 0, 0, 0)
        for name, field in self._extras.items():
            block.extras[name][...] = rows[field]


def _diagnose(names: set[str], missing: list[str]) -> str:
    if any(name.startswith("f_anchor_feat") for name in names):
        return "is an anchor model (Scaffold-GS or similar), whose splats only its neural network can produce"
    if {"x", "y", "z"} <= names and not names & {"scale_0", "rot_0"}:
        return "is a plain point cloud, not Gaussian splats: it has no scales or rotations"
    return f"lacks the column{'s' * (len(missing) > 1)} {', '.join(missing[:8])}"


def is_reserved(extra: str) -> bool:
    """Whether an extra column of this name would be taken for an attribute when read back."""
    name = canonical_name(extra)
    return bool(_STANDARD.fullmatch(name)) and name not in (*RGB, *NORMALS)


def storable_name(extra: str, unsafe: str, is_taken: Callable[[str], bool], notes: list[str]) -> str:
    """What a file calls an extra column. A change of name adds a sentence to `notes`.

    Matches of the pattern `unsafe` become "_". A prefix then keeps the name from passing for an attribute,
    or for one that `is_taken`.
    """
    name = re.sub(unsafe, "_", extra) or "_"
    while is_reserved(name) or is_taken(name):
        name = f"extra_{name}"
    if name != extra:
        notes.append(f"Renamed the extra column {extra!r} to {name}.")
    return name
