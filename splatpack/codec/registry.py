"""Stages by id: the built-in ones, those registered in this process, and those of other packages."""

from __future__ import annotations

from collections.abc import Mapping
from importlib import import_module
from typing import Any, TypeVar

from splatpack.codec.stage import SECTIONS, Stage
from splatpack.errors import OptionError

ENTRY_POINT_GROUP = "splatpack.stages"

S = TypeVar("S", bound=type[Stage])

_BUILT_IN = {
    "adaptive": "splatpack.codec.adaptive.stage:AdaptiveStage",
    "alpha": "splatpack.codec.packed:Alpha",
    "chunks": "splatpack.codec.packed:Chunks",
    "codebook": "splatpack.codec.vector:Codebook",
    "extras": "splatpack.codec.exact:Extras",
    "half": "splatpack.codec.scalar:Half",
    "lossless": "splatpack.codec.exact:Lossless",
    "range": "splatpack.codec.scalar:Range",
    "sh_bands": "splatpack.codec.scalar:ShBands",
    "smallest_three": "splatpack.codec.packed:SmallestThree",
    "step": "splatpack.codec.scalar:Step",
}
_registered: dict[str, type[Stage]] = {}


def register_stage(stage: S) -> S:
    """Class decorator: make a stage known by its id in this process. Raises if the id is taken.

    Running a definition again, as a notebook cell does, replaces the earlier one.
    """
    known = _registered.get(stage.id)
    redefined = known and (known.__module__, known.__qualname__) == (stage.__module__, stage.__qualname__)
    if stage.id in _BUILT_IN or (known and not redefined):
        raise OptionError(f"a stage named {stage.id!r} is already registered")
    _registered[stage.id] = stage
    return stage


def stage_ids(plugins: bool = True) -> list[str]:
    """Every stage that can be used here. Looking through the installed packages for `plugins` is slow."""
    return sorted({*_BUILT_IN, *_registered, *(_entry_points().names if plugins else ())})


def is_built_in(stage_id: str) -> bool:
    return stage_id in _BUILT_IN


def added_stages() -> list[type[Stage]]:
    """The stages that were registered in this process."""
    return list(_registered.values())


def stage_class(stage_id: str) -> type[Stage]:
    if stage_id in _BUILT_IN:
        module, name = _BUILT_IN[stage_id].split(":")
        return getattr(import_module(module), name)
    if stage_id in _registered:
        return _registered[stage_id]
    offers = {entry.value: entry for entry in _entry_points().select(name=stage_id)}
    if not offers:
        raise OptionError(f"needs the stage {stage_id!r}, which no installed package provides")
    if len(offers) > 1:
        raise OptionError(f"the stage {stage_id!r} is provided twice, by {' and '.join(sorted(offers))}")
    [(target, entry)] = offers.items()
    try:
        return entry.load()
    except Exception as error:
        raise OptionError(f"the stage {stage_id!r} ({target}) failed to load: {error!r}") from error


def stage_from_json(description: Mapping[str, Any]) -> Stage:
    """The stage that `Stage.to_json` described."""
    stage_type = stage_class(description["id"])
    attributes = tuple(description["attributes"])
    if unknown := [name for name in attributes if name not in SECTIONS]:
        raise OptionError(f"{unknown[0]!r} is not an attribute; choose from {', '.join(SECTIONS)}")
    try:
        return stage_type(**description.get("settings", {}), attributes=attributes)
    except TypeError as error:
        raise OptionError(f"stage {description['id']!r} cannot take these settings: {error}") from error


def _entry_points() -> Any:
    from importlib.metadata import entry_points

    return entry_points(group=ENTRY_POINT_GROUP)
