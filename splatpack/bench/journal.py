"""Each finished row, saved under a key of all that it depends on, so that a sweep can resume."""

from __future__ import annotations

import dataclasses
import hashlib
import inspect
import json
from pathlib import Path
from types import CodeType
from typing import Any

import numpy as np

from splatpack.bench.results import Row
from splatpack.runtime.outputs import Output


class Journal:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def row(self, key: str) -> Row | None:
        try:
            return Row(**json.loads((self.folder / f"{key}.json").read_bytes()))
        except (OSError, ValueError, TypeError):
            return None

    def picture(self, key: str) -> bytes | None:
        path = self.folder / f"{key}.webp"
        return path.read_bytes() if path.exists() else None

    def save_row(self, row: Row) -> None:
        save(self.folder / f"{row.key}.json", json.dumps(dataclasses.asdict(row)).encode())

    def save_picture(self, key: str, webp: bytes) -> None:
        save(self.folder / f"{key}.webp", webp)

    def clear(self) -> None:
        for path in [*self.folder.glob("*.json"), *self.folder.glob("*.webp")]:
            path.unlink()


def save(path: Path, data: bytes) -> None:
    with Output(path, force=True) as output:
        output.file.write(data)


def fingerprint(*parts: Any) -> str:
    """A short key for JSON values, arrays, dataclasses, and the code of classes and functions."""
    return hashlib.sha256(json.dumps(parts, default=_plain).encode()).hexdigest()[:20]


def _plain(value: Any) -> Any:
    if isinstance(value, type):
        own = [
            base for base in value.__mro__ if base.__module__.split(".")[0] not in ("splatpack", "builtins")
        ]
        return [
            [name, item] for base in own for name, item in vars(base).items() if not name.startswith("__")
        ]
    if isinstance(value, CodeType):
        return [value.co_code.hex(), value.co_names, value.co_consts]
    if code := getattr(value, "__code__", None):
        used = {name: value.__globals__.get(name) for name in code.co_names}
        seen = [*used.values(), *(cell.cell_contents for cell in value.__closure__ or ())]
        helpers = [inner.__code__ for item in seen if hasattr(inner := inspect.unwrap(item), "__code__")]
        return [code, helpers, [item for item in seen if isinstance(item, int | float | str | np.ndarray)]]
    if dataclasses.is_dataclass(value):
        return vars(value)
    if isinstance(value, set | frozenset):
        return sorted(map(repr, value))
    if isinstance(value, property):
        return value.fget
    if isinstance(value, np.ndarray):
        return hashlib.sha256(value.tobytes()).hexdigest()
    return getattr(value, "__func__", None) or repr(value)
