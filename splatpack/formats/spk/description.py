"""The description record of a `.spk`: the scene's metadata and the stages that decode it, as JSON."""

from __future__ import annotations

import json
import math
from collections.abc import ValuesView
from dataclasses import asdict, dataclass
from typing import Any, get_args

import numpy as np

from splatpack.codec.blocks import MAX_RATIO, RATIO_FREE_BYTES
from splatpack.codec.columns import DTYPES, ColumnType, Schema, dtype_code, pack_columns, unpack_columns
from splatpack.errors import LimitError, OptionError
from splatpack.formats.spk.layout import MAX_DESCRIPTION_BYTES
from splatpack.scene import ATTRIBUTES, MAX_FILTER_VARIANCE, SH_COEFFICIENTS, Metadata, RenderMode

_MAX_NESTING = 32
_SCHEMA = ((ColumnType("json", "u1", ()),),)


@dataclass(frozen=True)
class Description:
    sh_degree: int
    meta: Metadata
    extras: dict[str, np.dtype]
    stages: list[dict[str, Any]]
    """Each as `Stage.to_json` gives it."""
    columns: Schema
    tables: Schema
    tree: bool

    def __post_init__(self) -> None:
        held = sorted(name for stage in self.stages for name in stage["attributes"])
        wanted = sorted([*ATTRIBUTES, *(["extras"] if self.extras else [])])
        if held != wanted:
            raise OptionError(f"the stages must hold each of {', '.join(wanted)} once, not {', '.join(held)}")

    def is_bomb(self, splats: int, file_bytes: int) -> bool:
        """Whether so many splats take far more memory than a real scene in a file of this size."""
        extras = sum(dtype.itemsize for dtype in self.extras.values())
        row_bytes = 4 * (14 + 3 * SH_COEFFICIENTS[self.sh_degree]) + extras
        return splats * row_bytes > max(RATIO_FREE_BYTES, MAX_RATIO * file_bytes)

    def pack(self) -> bytes:
        defaults = asdict(Metadata())
        document = {
            "sh_degree": self.sh_degree,
            "tree": self.tree,
            "meta": {key: value for key, value in asdict(self.meta).items() if value != defaults[key]},
            "extras": [[name, dtype_code(dtype)] for name, dtype in self.extras.items()],
            "stages": [
                {**stage, "columns": columns, "tables": tables}
                for stage, columns, tables in zip(self.stages, self.columns, self.tables, strict=True)
            ],
        }
        try:
            text = json.dumps(document, separators=(",", ":"), allow_nan=False).encode()
        except (TypeError, ValueError) as error:
            raise OptionError(f"the scene's metadata does not survive JSON: {error}") from error
        if len(text) > MAX_DESCRIPTION_BYTES:
            raise LimitError(f".spk holds {MAX_DESCRIPTION_BYTES:,} bytes of metadata, not {len(text):,}")
        return b"".join(pack_columns([{"json": np.frombuffer(text, np.uint8)}], 9)[2])

    @classmethod
    def unpack(cls, payload: np.ndarray) -> Description:
        """Raises `ValueError` on anything that the specification does not allow."""
        text = unpack_columns(payload, 0, _SCHEMA, MAX_DESCRIPTION_BYTES)[0]["json"].tobytes()
        try:
            document = json.loads(text)
            stages = _typed(document["stages"], list)
            return cls(
                sh_degree=_one_of(_typed(document["sh_degree"], int), range(len(SH_COEFFICIENTS))),
                meta=_metadata(_typed(document["meta"], dict)),
                extras={_typed(n, str): np.dtype(_one_of(code, DTYPES)) for n, code in document["extras"]},
                stages=[_stage(stage) for stage in stages],
                columns=tuple(_column_types(stage["columns"]) for stage in stages),
                tables=tuple(_column_types(stage["tables"]) for stage in stages),
                tree=_typed(document["tree"], bool),
            )
        except (LookupError, TypeError, OverflowError, RecursionError) as error:
            raise ValueError(f"its JSON is malformed ({type(error).__name__}: {error})") from error


def _typed(value: Any, *types: type) -> Any:
    if type(value) not in types:
        raise ValueError(f"it has {value!r:.40} where {types[0].__name__} belongs")
    return value


def _one_of(value: Any, allowed: Any) -> Any:
    if value not in allowed:
        raise ValueError(f"it has the unknown value {value!r:.40}")
    return value


def _stage(stage: Any) -> dict[str, Any]:
    attributes = [_one_of(name, (*ATTRIBUTES, "extras")) for name in _typed(stage["attributes"], list)]
    if not attributes:
        raise ValueError("a stage holds no attribute")
    return {
        "id": _typed(stage["id"], str),
        "attributes": attributes,
        "settings": _settings(stage["settings"]),
    }


def _column_types(columns: Any) -> tuple[ColumnType, ...]:
    return tuple(
        ColumnType(
            _typed(name, str),
            _one_of(dtype, DTYPES),
            tuple(_one_of(_typed(length, int), range(1 << 30)) for length in shape),
        )
        for name, dtype, shape in columns
    )


def _metadata(meta: dict[str, Any]) -> Metadata:
    x, y, z = (float(_typed(value, float, int)) for value in meta.get("origin", (0, 0, 0)))
    if not math.isfinite(x + y + z):
        raise ValueError("its origin is not finite")
    variance = _typed(meta.get("filter_variance"), float, int, type(None))
    if variance is not None and not 0 < variance <= MAX_FILTER_VARIANCE:
        raise ValueError(f"its screen filter has the variance {variance!r:.40}")
    return Metadata(
        mode=_one_of(meta.get("mode", "default"), get_args(RenderMode)),
        comments=tuple(_typed(line, str) for line in _typed(meta.get("comments", []), list)),
        axes=_typed(meta.get("axes"), str, type(None)),
        origin=(x, y, z),
        crs=_typed(meta.get("crs"), str, type(None)),
        settings=_settings(meta.get("settings", {})),
        filter_variance=variance,
        ply_lines=tuple(_typed(line, str) for line in _typed(meta.get("ply_lines", []), list)),
    )


def _settings(settings: Any) -> dict[str, Any]:
    """An object that is shallow enough for whatever walks it, and that can be written as JSON again."""
    level = [_typed(settings, dict)]
    for _ in range(_MAX_NESTING):
        if any(type(value) is float and not math.isfinite(value) for value in level):
            raise ValueError("its settings hold a number that is not finite")
        groups = (value.values() if type(value) is dict else value for value in level)
        level = [item for group in groups if isinstance(group, list | ValuesView) for item in group]
    if level:
        raise ValueError(f"its settings are nested more than {_MAX_NESTING} deep")
    return settings
