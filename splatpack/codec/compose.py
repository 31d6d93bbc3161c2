"""A codec: one stage for each attribute, a row order and a block size."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from splatpack.codec.blocks import MAX_BLOCK_SPLATS, Block, encode_block
from splatpack.codec.columns import Columns
from splatpack.codec.exact import Extras
from splatpack.codec.orders import ORDERS
from splatpack.codec.registry import stage_from_json, stage_ids
from splatpack.codec.stage import SECTIONS, Stage
from splatpack.errors import OptionError
from splatpack.scene import ATTRIBUTES, Splats

StageChoice = Stage | str | Mapping[str, Any]
"""A stage, its id, or a mapping of "id" and its settings."""

GROUPS = {"shape": ("log_scales", "rotations"), "colour": ("sh_dc",), "sh": ("sh_rest",)}
"""Further names under which `Codec.using` takes a stage."""


@dataclass(frozen=True)
class Codec:
    """How a `.spk` is encoded. Start from `Codec.preset`, and swap stages with `using`."""

    stages: tuple[Stage, ...]
    order: str = "morton"
    """A name in `ORDERS`."""
    block_splats: int = 1 << 14
    max_sh_degree: int = 4
    name: str = "custom"

    def __post_init__(self) -> None:
        object.__setattr__(self, "stages", tuple(self.stages))
        held = sorted(name for stage in self.stages for name in stage.attributes)
        if held != sorted(ATTRIBUTES):
            raise OptionError(f"the stages must hold each of {', '.join(ATTRIBUTES)} once, not {held}")
        for stage in self.stages:
            stage.check_attributes()
            if stage.id not in stage_ids(plugins=False) and stage.id not in stage_ids():
                raise OptionError(f"no file with stage {stage.id!r} could be read: use @register_stage on it")
        if not isinstance(self.order, str) or self.order not in ORDERS:
            raise OptionError(f"there is no order named {self.order!r}; choose from {', '.join(ORDERS)}")
        if type(self.block_splats) is not int or not 1 <= self.block_splats <= MAX_BLOCK_SPLATS:
            raise OptionError(f"a block holds 1 to {MAX_BLOCK_SPLATS:,} splats, not {self.block_splats!r}")
        if type(self.max_sh_degree) is not int or not 0 <= self.max_sh_degree <= 4:
            raise OptionError(f"max_sh_degree must be 0 to 4, not {self.max_sh_degree!r}")

    @classmethod
    def preset(cls, name: str, sh: str | None = None) -> Codec:
        """The codec of "lossless", "half" or "chunked". `sh` is as on the command line."""
        if name not in _PRESETS:
            raise OptionError(f"there is no fixed preset {name!r}; choose from {', '.join(_PRESETS)}")
        order, choices = _PRESETS[name]
        stages = [_stage(choice, (attribute,)) for attribute, choice in zip(ATTRIBUTES, choices, strict=True)]
        return cls(tuple(stages), order, name=name).with_sh(sh)

    def with_sh(self, sh: str | None) -> Codec:
        """This codec with "half", "8bit", "spz", "codebook:K" or "none" for the higher SH bands."""
        if sh is None:
            return self
        if sh == "none":
            return self.replace(max_sh_degree=0)
        kind, colon, size = str(sh).partition(":")
        if kind == "codebook" and (not colon or (size.isdecimal() and len(size) < 10)):
            return self.using(sh={"id": "codebook", "sizes": [int(size or 4096)]}, name=self.name)
        if sh not in _SH_STAGES:
            raise OptionError(f"{sh!r} is no choice of SH; write half, 8bit, spz, codebook:K or none")
        return self.using(sh=_SH_STAGES[sh], name=self.name)

    def using(self, *, name: str = "custom", **choices: StageChoice) -> Codec:
        """A codec with new stages for the attributes named; the others stay as they are.

        A key is an attribute, a name in `GROUPS`, or several of these joined by "+" for one joint stage.
        """
        stages = list(self.stages)
        for key, choice in choices.items():
            attributes = tuple(a for part in key.split("+") for a in GROUPS.get(part, (part,)))
            if not set(attributes) <= set(ATTRIBUTES):
                raise OptionError(
                    f"{key!r} is not an attribute; choose from {', '.join([*ATTRIBUTES, *GROUPS])}"
                )
            rests = [(s, tuple(a for a in s.attributes if a not in attributes)) for s in stages]
            stages = [s if rest == s.attributes else _stage(s, rest) for s, rest in rests if rest]
            stages.append(_stage(choice, attributes))
        stages.sort(key=lambda stage: list(SECTIONS).index(stage.attributes[0]))
        return self.replace(stages=tuple(stages), name=name)

    def replace(self, **changes: Any) -> Codec:
        return dataclasses.replace(self, **changes)

    @property
    def is_lossless(self) -> bool:
        return self.max_sh_degree == 4 and all(stage.id == "lossless" for stage in self.stages)

    @property
    def hints(self) -> tuple[str, ...]:
        """The extra columns that its stages read, and that a file does not keep."""
        return tuple(dict.fromkeys(name for stage in self.stages for name in stage.hints))

    def to_json(self) -> dict[str, Any]:
        return {**vars(self), "stages": [stage.to_json() for stage in self.stages]}

    @classmethod
    def from_json(cls, description: Mapping[str, Any]) -> Codec:
        """The codec that `to_json` described."""
        try:
            return cls(**{**description, "stages": tuple(map(stage_from_json, description["stages"]))})
        except (KeyError, TypeError) as error:
            raise OptionError(f"this does not describe a codec: {error!r}") from error

    def fit(self, sample: Splats) -> FittedCodec:
        """Learn the shared tables from a sample of the scene, with its SH degree and extra columns."""
        stages = list(self.stages)
        if sample.sh_degree == 0:
            stages = [_stage("lossless", s.attributes) if s.attributes == ("sh_rest",) else s for s in stages]
        if kept := tuple(name for name in sample.extras if name not in self.hints):
            stages.append(Extras.of(kept))
        tables = [stage.fit_to(sample) for stage in stages]
        return FittedCodec([s.bind(t, sample.sh_degree) for s, t in zip(stages, tables, strict=True)], tables)


@dataclass(frozen=True)
class FittedCodec:
    """Stages that are ready for the blocks of one scene. `write_spk` takes `stages` and `tables`."""

    stages: Sequence[Stage]
    tables: Sequence[Columns]

    def encode(self, splats: Splats) -> Block:
        """One block, in the order given. Only lossless stages take rows with NaN."""
        return encode_block(self.stages, splats)


def _stage(choice: StageChoice, attributes: tuple[str, ...]) -> Stage:
    if isinstance(choice, Stage):
        return dataclasses.replace(choice, attributes=attributes)
    settings = {"id": choice} if isinstance(choice, str) else choice
    if not isinstance(settings, Mapping) or not isinstance(settings.get("id"), str):
        raise OptionError(f"{choice!r} is not a stage, a stage's id, or a mapping with an id")
    settings = dict(settings)
    return stage_from_json({"id": settings.pop("id"), "attributes": attributes, "settings": settings})


_SH_STAGES: dict[str, StageChoice] = {
    "half": "half",
    "8bit": {"id": "step", "step": 1 / 128, "bits": 8},
    "spz": {"id": "sh_bands", "first_bits": 5, "rest_bits": 4},
}
_COLOUR_STEP = 0.0139  # 1/255 of the displayed range, in SH units.
_PRESETS: dict[str, tuple[str, Sequence[StageChoice]]] = {
    "lossless": ("input", ["lossless"] * 6),
    "half": ("input", ["lossless", *["half"] * 5]),
    "chunked": (
        "morton",
        [
            {"id": "chunks", "delta": True},
            "chunks",
            "smallest_three",
            "alpha",
            {"id": "step", "step": _COLOUR_STEP, "predict": "gradient"},
            "codebook",
        ],
    ),
}
