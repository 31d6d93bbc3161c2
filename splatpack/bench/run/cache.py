"""Finished rows, each under a key that changes with all that it depends on, so that a sweep can resume."""

from __future__ import annotations

import dataclasses
import functools
import hashlib
import importlib.util
import inspect
import json
import os
from pathlib import Path
from types import CodeType
from typing import Any

import numpy as np

from splatpack.bench.output.rows import Row
from splatpack.bench.plan.trials import Trial
from splatpack.codec.orders import ORDERS
from splatpack.codec.registry import is_built_in, stage_class
from splatpack.formats.registry import get_format
from splatpack.jobs.comparison import PhotoScore, Score
from splatpack.runtime.outputs import Output

_NOT_CODECS = ("bench", "cli", "demo", "viewer")


class RowCache:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def row(self, key: str) -> Row | None:
        """None if there is none, or if a Python file that its codec imported has changed."""
        try:
            saved = json.loads((self._folder / f"{key}.json").read_bytes())
            if photos := saved["photos"]:
                saved["photos"] = PhotoScore(**photos | {"views": [Score(**v) for v in photos["views"]]})
            unchanged = all(file_hash(Path(path)) == old for path, old in saved["modules"].items())
            return Row(**saved) if unchanged else None
        except (OSError, ValueError, TypeError, KeyError):
            return None

    def picture(self, key: str) -> bytes | None:
        path = self._folder / f"{key}.webp"
        return path.read_bytes() if path.exists() else None

    def save(self, row: Row, webp: bytes | None) -> None:
        """The row goes last, so that one which is found has its picture."""
        for ending, data in ("webp", webp), ("json", json.dumps(dataclasses.asdict(row)).encode()):
            if data:
                with Output(self._folder / f"{row.key}.{ending}", force=True) as output:
                    output.file.write(data)

    def clear(self) -> None:
        for path in [*self._folder.glob("*.json"), *self._folder.glob("*.webp")]:
            path.unlink()


def trial_key(trial: Trial) -> str:
    """Of a trial and the code behind it: splatpack's own, files that its commands name, and plugins."""
    files = [os.path.join(trial.folder or "", word) for word in trial.words]
    if trial.format and not (format := get_format(trial.format)).module.startswith("splatpack."):
        files.append(getattr(importlib.util.find_spec(format.module), "origin", None) or "")
    stamps = [(status.st_size, status.st_mtime_ns) for status in map(os.stat, filter(os.path.isfile, files))]
    codec = trial.options.get("codec", {})
    stages = [stage_class(stage["id"]) for stage in codec.get("stages", ()) if not is_built_in(stage["id"])]
    only_commands = isinstance(trial.decode, tuple) and trial.decode and not trial.before
    code = [stamps, stages, ORDERS[codec.get("order", "input")], None if only_commands else _own_source()]
    return fingerprint(dataclasses.replace(trial, codec="", timeout=None), code)


def file_hash(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@functools.cache
def _own_source() -> str:
    """A hash of splatpack's source files. The version is not enough, since researchers edit a checkout."""
    root, digest = Path(__file__).parents[2], hashlib.sha256()
    for path in sorted(root.rglob("*.py")):
        if path.relative_to(root).parts[0] not in _NOT_CODECS:
            digest.update(path.read_bytes())
    return digest.hexdigest()


def fingerprint(*parts: Any) -> str:
    """A short key for JSON values, arrays, dataclasses, and the code of classes and functions."""
    return hashlib.sha256(json.dumps(parts, default=_plain).encode()).hexdigest()[:20]


def _plain(value: Any) -> Any:
    """A stand-in that JSON can hold. Code is described by its bytecode, and by the values that it reads."""
    if isinstance(value, bytes):
        return hashlib.sha256(value).hexdigest()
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
