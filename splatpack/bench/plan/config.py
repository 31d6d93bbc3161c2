"""The user's codecs, from TOML or Python, and points that were measured elsewhere. See docs/bench.md."""

from __future__ import annotations

import inspect
import itertools
import math
import os
import pickle
import re
import shlex
import tomllib
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from splatpack.bench.output.rows import Row
from splatpack.bench.plan.trials import Call, Trial, own_trial, setting_name, value_name
from splatpack.codec.compose import Codec
from splatpack.errors import FormatError, OptionError
from splatpack.runtime.inputs import InputFile
from splatpack.runtime.locations import Location, is_url

PEERS_FILE = Path(__file__).parents[1] / "peers.toml"
PLACEHOLDER = re.compile(r"\{([A-Za-z_]\w*)\}")
RUN_PLACEHOLDERS = ("input", "output", "python", "threads", "cameras")

_MAX_FILE_BYTES = 1 << 20
_MAX_SETTINGS = 1000
_SHARED_KEYS = {"sweep": dict, "timeout": float}
_OUTSIDE_KEYS = _SHARED_KEYS | {"ending": str, "encode": list, "decode": list}
_OWN_KEYS = _SHARED_KEYS | {
    "format": str,
    "options": dict,
    "compress": dict,
    "preset": str,
    "stages": dict,
    "order": str,
}
_POINT_KEYS = dict.fromkeys(("codec", "scene", "setting", "ending"), str) | {
    "size": int,
    "count": int,
    "psnr": float,
    "ssim": float,
    "lpips": float,
}
_PYTHON_KEYS = {"function", "codec", "encode", "decode"}
_TYPE_NAMES = {dict: "a table", list: "a list", str: "text", float: "a number", int: "a whole number"}


@dataclass
class Config:
    trials: list[Trial] = field(default_factory=list)
    points: list[Row] = field(default_factory=list)


def read_config(location: Location) -> Config:
    """Raises `FormatError`, naming the file and the entry at fault."""
    with InputFile(location) as file:
        if file.size > _MAX_FILE_BYTES:
            raise file.error(f"has more than the {_MAX_FILE_BYTES:,} bytes that a list of codecs may have")
        data = file.read(0, file.size)
    folder = os.path.dirname(os.path.abspath(file.path)) if file.path and not is_url(file.path) else None
    try:
        document = tomllib.loads(data.decode("utf-8-sig"))
        _check_keys("the file", document, {"codecs": dict, "points": list, "path": list})
        if not document.get("codecs") and not document.get("points"):
            raise OptionError("has no [codecs.NAME] table and no [[points]]")
        path = tuple(_folder(entry, folder) for entry in document.get("path", ()))
        entries = document.get("codecs", {}).items()
        trials = [trial for name, entry in entries for trial in entry_trials(name, entry, folder, path)]
        return Config(trials, [point_row(point) for point in document.get("points", ())])
    except UnicodeDecodeError as error:
        raise FormatError(f"{file.name}: is not UTF-8 text, which TOML must be; save it as UTF-8") from error
    except OptionError as error:
        raise FormatError(f"{file.name}: {error}") from error
    except (ValueError, RecursionError) as error:  # For a very long number, tomllib raises a plain one.
        raise FormatError(f"{file.name}: is not valid TOML: {error}") from error


def entry_trials(
    name: str, entry: Any, folder: str | None = None, path: tuple[str, ...] = (), known: Sequence[Trial] = ()
) -> list[Trial]:
    """The trials of one `[codecs.NAME]` table, or of the Python objects given in its place.

    `known` are the trials of the codecs that an entry's `codec` may name.
    """
    subject = f"codec {name!r}"
    if isinstance(entry, Codec):
        return [own_trial(name, "", "spk", {"codec": entry.to_json()})]
    if _is_function(entry):
        entry = {"function": entry} if callable(entry) else {"encode": entry[0], "decode": entry[1]}
    if settings := _named_settings(entry):
        return [
            replace(trial, setting=value_name(key))
            for key, item in settings.items()
            for trial in entry_trials(name, item)
        ]
    if not isinstance(entry, Mapping):
        raise OptionError(f"{subject} must be a table, a Codec, a function or an (encode, decode) pair")
    steps = {key: entry[key] for key in ("encode", "decode") if callable(entry.get(key))}
    before = _functions_before(subject, entry)
    table = _checked_table(subject, entry, {*steps, *("function", "codec") * bool(before)})
    keywords = [_keywords(function) for function in (*before, *steps.values())]
    trials = []
    for values in _settings(subject, table, keywords):
        filled = _filled({key: value for key, value in table.items() if key != "sweep"}, values)
        try:
            calls = tuple(_call(function, values) for function in before)
            if "codec" in entry:
                after = _codec_after(name, entry["codec"], filled, known)
            elif steps or _is_outside(table):
                own = {key: _call(function, values) for key, function in steps.items()}
                after = [_outside(filled | own, codec=name, folder=folder, path=path)]
            else:
                after = [_own({"format": "ply"} if calls and filled.keys() <= {"timeout"} else filled, name)]
        except OptionError as error:
            raise OptionError(f"{subject}: {error}") from error
        for trial in after:
            setting, timeout = f"{setting_name(values)} {trial.setting}", table.get("timeout", trial.timeout)
            changes: dict[str, Any] = {"before": calls + trial.before, "timeout": timeout, "needs_sh": False}
            trials.append(replace(trial, codec=name, setting=setting.strip(), **changes))
    return trials


def point_row(point: Any) -> Row:
    """The row of a size and a quality that were measured elsewhere."""
    _check_keys("a point", point, _POINT_KEYS)
    if not {"codec", "size", "psnr"} <= set(point):
        raise OptionError("a point needs codec, size (in bytes) and psnr")
    if not (0 <= point.get("count", 0) < 2**63 and 0 <= point.get("lpips", 0) < math.inf):
        raise OptionError(f"a point of {point['codec']!r} needs a count and an lpips of 0 or more")
    if not (0 < point["size"] < 2**63 and point["psnr"] > 0 and -1 <= point.get("ssim", 0) <= 1):
        raise OptionError(
            f"a point of {point['codec']!r} needs a size and a psnr above 0, and an ssim up to 1"
        )
    return Row(**{"scene": "", **point, "psnr": float(point["psnr"])}, status="given", outside=True)


def _is_function(entry: Any) -> bool:
    """One from scene to scene, or an (encode, decode) pair."""
    return callable(entry) or (isinstance(entry, tuple) and len(entry) == 2 and all(map(callable, entry)))


def _named_settings(entry: Any) -> Mapping[Any, Any] | None:
    """A list or mapping of codecs or functions, as a mapping from the names of the settings."""
    if isinstance(entry, list | tuple):
        entry = dict(enumerate(entry, 1))
    if not isinstance(entry, Mapping) or _PYTHON_KEYS & entry.keys():
        return None
    return entry if all(isinstance(item, Codec) or _is_function(item) for item in entry.values()) else None


def _functions_before(subject: str, entry: Mapping[str, Any]) -> list[Callable[..., Any]]:
    if "function" not in entry:
        return []
    if not _is_function(function := entry["function"]):
        raise OptionError(f"{subject}: function must be a Python function, given to splatpack.bench")
    return [function] if callable(function) else list(function)


def _is_outside(table: Mapping[str, Any]) -> bool:
    return bool({"encode", "decode", "ending"} & table.keys())


def _checked_table(subject: str, entry: Mapping[str, Any], objects: Collection[str]) -> dict[str, Any]:
    """The entry without the keys that hold Python `objects`, and with its commands split into words."""
    table: dict[str, Any] = {
        key: _words(subject, value) if key in ("encode", "decode") else value
        for key, value in entry.items()
        if key not in objects
    }
    _check_keys(subject, table, _OUTSIDE_KEYS if _is_outside(entry) else _OWN_KEYS)
    if not 0 < table.get("timeout", 1) < math.inf:
        raise OptionError(f"{subject}: timeout must be a number of seconds above 0")
    return table


def _codec_after(name: str, codec: Any, table: Mapping[str, Any], known: Sequence[Trial]) -> list[Trial]:
    """The trials of the codec that follows a function."""
    if others := table.keys() - {"timeout"}:
        raise OptionError(f"give either codec or {min(others)}, not both")
    if not isinstance(codec, str):
        return entry_trials(name, codec, known=known)
    if not (trials := [trial for trial in known if trial.codec == codec]):
        names = ", ".join(dict.fromkeys(trial.codec for trial in known))
        raise OptionError(f"there is no codec {codec!r} to follow its function; there are {names}")
    return trials


def _keywords(function: Callable[..., Any]) -> Collection[str] | None:
    """The parameters after the first; None if it takes any keyword."""
    try:
        parameters = list(inspect.signature(function).parameters.values())[1:]
    except ValueError:  # Some compiled functions have no signature.
        return ()
    return None if any(p.kind is p.VAR_KEYWORD for p in parameters) else [p.name for p in parameters]


def _call(function: Callable[..., Any], values: Mapping[str, Any]) -> Call:
    import cloudpickle

    keywords = _keywords(function)
    settings = {key: value for key, value in values.items() if keywords is None or key in keywords}
    try:
        return Call(cloudpickle.dumps(function), settings, "cameras" in (keywords or ()))
    except (pickle.PicklingError, TypeError, RuntimeError) as error:
        raise OptionError(f"its function cannot be sent to another process: {error}") from error


def _check_keys(subject: str, table: Any, kinds: Mapping[str, type]) -> None:
    if not isinstance(table, Mapping):
        raise OptionError(f"{subject} must be a table")
    for key, value in table.items():
        if key not in kinds:
            raise OptionError(f"{subject} has the unknown key {key!r}; its keys are {', '.join(kinds)}")
        allowed = (int, float) if kinds[key] is float else kinds[key]
        if isinstance(value, bool) or not isinstance(value, allowed):
            raise OptionError(f"{subject}: {key} must be {_TYPE_NAMES[kinds[key]]}")


def _folder(entry: Any, base: str | None) -> str:
    if not isinstance(entry, str) or "\0" in entry:
        raise OptionError("path must be a list of folders")
    return os.path.join(base or "", os.path.expanduser(os.path.expandvars(entry)))


def _words(subject: str, command: Any) -> list[str]:
    try:
        words = _split(command) if isinstance(command, str) else command
    except ValueError as error:
        raise OptionError(f"{subject}: a command cannot be split into words: {error}") from error
    if not isinstance(words, list | tuple) or not all(isinstance(word, str | int | float) for word in words):
        raise OptionError(f"{subject}: a command is text, or a list of words")
    return [str(word) for word in words]


def _split(command: str) -> list[str]:
    """As a POSIX shell would, and at the no-break spaces that a command copied from a web page has."""
    lexer = shlex.shlex(command, posix=True)
    lexer.whitespace, lexer.whitespace_split, lexer.commenters = f"{lexer.whitespace}\xa0", True, ""
    return list(lexer)


def _settings(
    subject: str, entry: Mapping[str, Any], keywords: Sequence[Collection[str] | None]
) -> list[dict[str, Any]]:
    """Every combination of the sweep's values. `keywords` are those of each of the entry's functions."""
    sweep = entry.get("sweep", {})
    used = set(PLACEHOLDER.findall(repr([value for key, value in entry.items() if key != "sweep"])))
    used.update(*(sweep if names is None else names for names in keywords))
    for key, values in sweep.items():
        if not isinstance(values, list | tuple) or not values or len(set(map(repr, values))) < len(values):
            raise OptionError(f"{subject}: sweep.{key} must be a list of different values")
        if key not in used or key in RUN_PLACEHOLDERS:
            place = f"written as {{{key}}} where it goes" + ", or as a function's parameter" * bool(keywords)
            raise OptionError(f"{subject}: sweep.{key} needs a name of its own, {place}")
    if math.prod(map(len, sweep.values())) > _MAX_SETTINGS:
        raise OptionError(f"{subject}: its sweep has more than {_MAX_SETTINGS:,} combinations")
    return [dict(zip(sweep, values, strict=True)) for values in itertools.product(*sweep.values())]


def _filled(value: Any, values: Mapping[str, Any]) -> Any:
    """With the sweep's values in place. Text that is one placeholder and no more takes the value's type."""
    if isinstance(value, Mapping):
        return {key: _filled(item, values) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_filled(item, values) for item in value]
    if not isinstance(value, str):
        return value
    if (whole := PLACEHOLDER.fullmatch(value)) and whole[1] in values:
        return values[whole[1]]
    return PLACEHOLDER.sub(lambda match: str(values.get(match[1], match[0])), value)


def _outside(entry: dict[str, Any], **common: Any) -> Trial:
    if not entry.get("encode"):
        raise OptionError("an outside codec needs an encode command")
    steps: dict[str, Any] = {key: entry.get(key, ()) for key in ("encode", "decode")}
    commands: dict[str, Any] = {
        key: tuple(map(str, step)) for key, step in steps.items() if not isinstance(step, Call)
    }
    for key, words in commands.items():
        if words and not all(any(f"{{{name}}}" in word for word in words) for name in ("input", "output")):
            raise OptionError(f"its {key} command must have {{input}} and {{output}} in it")
        if any("\0" in word for word in words):
            raise OptionError(f"its {key} command has a null character")
    ending = str(entry.get("ending", ".bin"))
    if not re.fullmatch(r"\.?\w[\w.-]{0,50}", ending):
        raise OptionError(f'ending must be the end of a file name, such as ".spz", not {ending!r}')
    return Trial(ending=ending if "." in ending else f".{ending}", **steps | commands, **common)


def _own(entry: dict[str, Any], name: str) -> Trial:
    format, options = str(entry.get("format", "spk")), entry.get("options", {})
    composed = {"preset", "stages", "order"} & set(entry)
    if not composed and not {"format", "options", "compress"} & set(entry):
        raise OptionError("it needs an encode command, a format, a preset or stages")
    if composed and (format != "spk" or "compress" in entry):
        raise OptionError(
            "preset, stages and order describe a fixed .spk codec; leave out format and compress"
        )
    options = options | entry.get("compress", {})
    if "codec" in options:
        Codec.from_json(options["codec"])
    if not isinstance(options.get("cameras", True), bool):
        raise OptionError("write cameras = true, and give the cameras themselves with --train-cameras")
    options = {key: value for key, value in options.items() if (key, value) != ("cameras", False)}
    if composed:
        codec = Codec.preset(str(entry.get("preset", "chunked"))).using(**entry.get("stages", {}))
        options = options | {"codec": codec.replace(order=entry.get("order", codec.order)).to_json()}
    return own_trial(name, "", format, options, adaptive="compress" in entry)
