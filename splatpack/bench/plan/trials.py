"""What a sweep tries: one `Trial` for each codec at each of its settings."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Any

from splatpack.codec.compose import Codec
from splatpack.codec.registry import is_built_in, stage_class, stage_ids
from splatpack.errors import OptionError
from splatpack.formats.registry import all_formats, get_format

DEFAULT_QUALITIES = (34.0, 38.0, 42.0, 46.0)

# How a sweep of the default qualities is extended until its curve overlaps the anchor's.
_STEP_DB = 4
"""The spacing of the default qualities."""
_ENOUGH_OVERLAP_DB = 3
_QUALITY_LIMITS_DB = (18, 62)
_LEAST_PROGRESS_DB = 0.5
"""A step that moves the measured PSNR by less has met the format's own limit."""

_CHUNKED_SH = ("codebook:256", "codebook:4096", "codebook:16384", "spz", "8bit")


@dataclass(frozen=True)
class Call:
    """A user's Python function, pickled for a worker process, with its keyword arguments."""

    function: bytes = field(repr=False)
    settings: dict[str, Any]
    takes_cameras: bool


@dataclass(frozen=True, kw_only=True)
class Trial:
    """One point of a codec's curve: a command or function in `encode`, or else a `format` of ours."""

    codec: str
    setting: str = ""
    ending: str
    """How the encoded file's name ends."""
    format: str | None = None
    adaptive: bool = False
    """Whether `options` are those of `compress`, not those of the format's writer."""
    options: dict[str, Any] = field(default_factory=dict)
    """For `compress`, "cameras" is True for the training cameras, and "weights" may name a column."""
    before: tuple[Call, ...] = ()
    """Functions that the scene goes through, in order, before it is encoded."""
    encode: tuple[str, ...] | Call = ()
    decode: tuple[str, ...] | Call = ()
    """Empty if splatpack is to read the file."""
    folder: str | None = None
    """Where the commands run."""
    path: tuple[str, ...] = ()
    """Folders to search for the commands, before PATH."""
    timeout: float | None = None
    needs_sh: bool = False
    """For a scene without SH, this would repeat its codec's first trial."""

    @property
    def words(self) -> list[str]:
        """Of its commands."""
        return [word for step in (self.encode, self.decode) if not isinstance(step, Call) for word in step]

    @property
    def needs_cameras(self) -> bool:
        return self.options.get("cameras") is True or any("{cameras}" in word for word in self.words)

    @property
    def takes_cameras(self) -> bool:
        """Whether the training cameras, if there are any, can change its result."""
        calls = [step for step in (*self.before, self.encode, self.decode) if isinstance(step, Call)]
        return self.needs_cameras or any(call.takes_cameras for call in calls)

    @property
    def hints(self) -> tuple[str, ...]:
        """The extra columns that guide its encoder, and that its file does not keep."""
        if isinstance(weights := self.options.get("weights"), str):
            return (weights,)
        return Codec.from_json(self.options["codec"]).hints if "codec" in self.options else ()


def own_trial(codec: str, setting: str, format: str, options: Mapping[str, Any], **more: Any) -> Trial:
    chosen = get_format(format)
    return Trial(
        codec=codec,
        setting=setting,
        ending=chosen.endings[0],
        format=chosen.name,
        options=dict(options),
        **more,
    )


def setting_name(values: Mapping[str, Any]) -> str:
    return " ".join(f"{key}={value_name(value)}" for key, value in values.items())


def value_name(value: Any) -> str:
    if isinstance(value, list | tuple):
        return "/".join(map(value_name, value))
    return repr(value).removesuffix(".0") if isinstance(value, float) else str(value)


def built_in_trials(qualities: Sequence[float], cameras: bool = False, refine: bool = False) -> list[Trial]:
    """Every preset, every format that can be written, and every added stage that names its attributes.

    `cameras` and `refine` each add a further curve for every format that `compress` writes.
    """
    aids = ["cameras"] * cameras + ["refine"] * refine
    trials = [
        _adaptive(format.name, aids[:count], float(quality))
        for format in all_formats()
        if format.encoder
        for count in range(len(aids) + 1)
        for quality in qualities
    ]
    trials += _swept("spk-chunked", "spk", "sh", _CHUNKED_SH, {"preset": "chunked"}, about_sh=True)
    trials += [own_trial(f"spk-{preset}", "", "spk", {"preset": preset}) for preset in ("half", "lossless")]
    for format in all_formats():
        if sweep := format.sweep:
            trials += _swept(format.name, format.name, sweep.option, sweep.values, {}, sweep.about_sh)
        elif not format.presets and format.searched and _can_write(format):  # USD needs an extra.
            trials.append(own_trial(format.name, "", format.name, {}))
    for stage_id in stage_ids():
        if not is_built_in(stage_id) and (codec := _chunked_with(stage_id)):
            trials.append(own_trial(f"spk-chunked+{stage_id}", "", "spk", {"codec": codec.to_json()}))
    return trials


def _adaptive(format: str, aids: Sequence[str], quality: float) -> Trial:
    codec, options = "+".join([f"{format}-adaptive", *aids]), {"quality": quality} | dict.fromkeys(aids, True)
    return own_trial(codec, setting_name({"quality": quality}), format, options, adaptive=True)


def _swept(
    codec: str, format: str, option: str, values: Sequence[Any], fixed: dict[str, Any], about_sh: bool
) -> list[Trial]:
    return [
        own_trial(codec, setting_name({option: v}), format, fixed | {option: v}, needs_sh=about_sh and i > 0)
        for i, v in enumerate(values)
    ]


def _can_write(format: Any) -> bool:
    try:
        return bool(format.writer())
    except OptionError:
        return False
    except ImportError:
        return True  # Its row will say what is missing.


def _chunked_with(stage_id: str) -> Codec | None:
    try:
        stage = stage_class(stage_id)()
    except (OptionError, TypeError):  # It does not load, or has settings without defaults.
        return None
    choice: dict[str, Any] = {"+".join(stage.attributes): stage}
    return Codec.preset("chunked").using(**choice) if stage.attributes else None


def next_quality(measured: Mapping[float, float], anchor: Sequence[float]) -> float | None:
    """A further target that takes an adaptive curve towards the anchor's, or None if that needs none.

    `measured` is the PSNR that each target gave, and `anchor` the PSNRs of the anchor's settings.
    """
    targets, anchor = sorted(measured), list(filter(math.isfinite, anchor))
    if len(targets) < 2 or not anchor:
        return None
    low, high = min(measured.values()), max(measured.values())
    overlap = min(high, max(anchor)) - max(low, min(anchor))
    if overlap >= min(_ENOUGH_OVERLAP_DB, max(anchor) - min(anchor)):
        return None
    side = -1 if low - min(anchor) > max(anchor) - high else 1
    inner, end = targets[::side][-2:]
    if not side * (measured[end] - measured[inner]) >= _LEAST_PROGRESS_DB:
        return None
    quality = end + side * _STEP_DB
    return quality if _QUALITY_LIMITS_DB[0] <= quality <= _QUALITY_LIMITS_DB[1] else None


def at_quality(trial: Trial, quality: float) -> Trial:
    """An adaptive built-in trial with another target."""
    target = {"quality": quality}
    return dataclasses.replace(trial, setting=setting_name(target), options=trial.options | target)


def choose(trials: Sequence[Trial], only: str | Sequence[str] | None) -> list[Trial]:
    """The trials whose codec `only` picks, by names or shell patterns, which commas may join.

    Refuses a pattern that matches no codec.
    """
    if only is None:
        return list(trials)
    names, chosen = list(dict.fromkeys(trial.codec for trial in trials)), set()
    for item in [only] if isinstance(only, str) else only:
        for pattern in [item] if item in names else map(str.strip, item.split(",")):
            if not (matches := [name for name in names if name == pattern or fnmatchcase(name, pattern)]):
                raise OptionError(f"no codec matches {pattern!r}; there are {', '.join(names)}")
            chosen.update(matches)
    return [trial for trial in trials if trial.codec in chosen]


def for_degree(trials: Sequence[Trial], sh_degree: int) -> list[Trial]:
    """Without SH, a sweep over SH settings shrinks to its first trial."""
    shrunk = {trial.codec for trial in trials if trial.needs_sh and not sh_degree}
    kept = [trial for trial in trials if not (trial.needs_sh and trial.codec in shrunk)]
    return [dataclasses.replace(t, setting="") if t.codec in shrunk else t for t in kept]
