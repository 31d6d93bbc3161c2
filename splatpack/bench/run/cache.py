"""Keys that change whenever what a row depends on changes, so that no stale row is reused."""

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

from splatpack.bench.plan.trials import Trial
from splatpack.codec.orders import ORDERS
from splatpack.codec.registry import is_built_in, stage_class
from splatpack.formats.registry import get_format

_NOT_CODECS = ("bench", "cli", "demo", "viewer")


def trial_key(trial: Trial) -> str:
    """Of a trial and the code behind it, as far as that can be seen: ours, named files, and plugins."""
    words = (*trial.encode, *trial.decode)
    files = [os.path.join(trial.folder or "", word) for word in words]
    if trial.format and not (format := get_format(trial.format)).module.startswith("splatpack."):
        files.append(getattr(importlib.util.find_spec(format.module), "origin", None) or "")
    stamps = [(status.st_size, status.st_mtime_ns) for status in map(os.stat, filter(os.path.isfile, files))]
    codec = trial.options.get("codec", {})
    stages = [stage_class(stage["id"]) for stage in codec.get("stages", ()) if not is_built_in(stage["id"])]
    code = [stamps, stages, ORDERS[codec.get("order", "input")], None if trial.decode else _own_source()]
    return fingerprint(dataclasses.replace(trial, codec="", timeout=None), code)


def file_key(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@functools.cache
def _own_source() -> str:
    """The version is not enough: researchers edit a checkout."""
    root, digest = Path(__file__).parents[2], hashlib.sha256()
    for path in sorted(root.rglob("*.py")):
        if path.relative_to(root).parts[0] not in _NOT_CODECS:
            digest.update(path.read_bytes())
    return digest.hexdigest()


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
