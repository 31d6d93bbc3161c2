"""One trial on one scene: encode, decode, score."""

from __future__ import annotations

import json
import os
import pickle
import shutil
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from splatpack.bench.output.rows import Row, SceneFacts
from splatpack.bench.plan.config import PLACEHOLDER
from splatpack.bench.plan.trials import Call, Trial
from splatpack.bench.run.cache import file_hash, fingerprint
from splatpack.bench.run.processes import TrialError, Usage, run_measured
from splatpack.bench.run.scoring import Scorer
from splatpack.codec.orders import ORDERS
from splatpack.codec.registry import added_stages
from splatpack.errors import SplatpackError
from splatpack.formats.reading import open_source
from splatpack.formats.registry import all_formats
from splatpack.runtime.resources import current, thread_count


@dataclass(frozen=True)
class Conditions:
    """What every trial of one scene shares."""

    scene: SceneFacts
    ply: Path
    training_cameras: Path | None
    timeout: float
    repeats: int
    prepared: dict[str, _Outcome] = field(default_factory=dict)
    """The last run of a trial's `before` functions, by their key. The codec's next setting reuses it."""


@dataclass(frozen=True)
class _Outcome:
    """Of one process: what it took, and what our worker reports. An outside command reports nothing."""

    usage: Usage
    report: dict[str, Any]


def measure(trial: Trial, conditions: Conditions, scorer: Scorer, work: Path) -> tuple[Row, bytes | None]:
    """A row, which says so if the codec fails, and its picture. The files stay in `work`/encoded."""
    scene = conditions.scene
    row = Row(scene=scene.name, codec=trial.codec, setting=trial.setting)
    row.ending, row.outside = trial.ending, isinstance(trial.encode, tuple) and bool(trial.encode)
    run = _Run(trial, conditions, work)
    try:
        steps = run.encode()
        row.encode_seconds = sum(step.usage.seconds for step in steps)
        row.encode_memory = max(step.usage.memory or 0 for step in steps) or None
        row.size = sum(path.stat().st_size for path in run.encoded.parent.rglob("*") if path.is_file())
        if not row.size:
            raise TrialError("encode: it wrote nothing")
        row.set_rates(scene)
        sections = steps[-1].report.get("sections") or _sections(run.encoded, row.size)
        row.bits = {name: 8 * size / scene.count for name, size in sections.items() if size}
        decoding = run.decode()
        row.decode_seconds, row.decode_memory = decoding.usage.seconds, decoding.usage.memory
        picture = scorer.score(run.decoded, row)
    except (TrialError, SplatpackError) as error:
        row.status = error.status if isinstance(error, TrialError) else "failed"
        row.message = str(error).replace(f"{work}{os.sep}", "")
        return row, None
    row.message = " ".join(steps[-1].report.get("notes", ()))
    for step in (*steps, decoding):
        row.modules |= step.report.get("modules", {})
    return row, picture


def _sections(encoded: Path, size: int) -> dict[str, int]:
    """Where the bytes of an outside codec's file went, if it is in a format that we know."""
    try:
        with open_source(encoded) as source:
            sections = source.sections() if hasattr(source, "sections") else {}
    except SplatpackError:
        return {}
    return sections if sum(sections.values()) == size else {}


class _Run:
    def __init__(self, trial: Trial, conditions: Conditions, work: Path) -> None:
        self.trial, self.conditions, self.work = trial, conditions, work
        name = f"scene{trial.ending}" if trial.ending.startswith(".") else trial.ending
        self.encoded, self.decoded = work / "encoded" / name, work / "decoded" / "scene.ply"

    def encode(self) -> list[_Outcome]:
        """The outcome of the `before` functions, if there are any, and then of the encoder."""
        trial, conditions = self.trial, self.conditions
        if trial.needs_cameras and conditions.training_cameras is None:
            raise TrialError("encode: it needs --train-cameras, which are not the test cameras")
        ply, steps = conditions.ply, []
        if trial.before:
            ply = self.work.parent / "prepared" / "scene.ply"
            if (key := fingerprint(conditions.ply, trial.before)) not in conditions.prepared:
                conditions.prepared.clear()
                conditions.prepared[key] = self._step("function", trial.before, conditions.ply, ply)
            steps.append(conditions.prepared[key])
        if trial.encode:
            return [*steps, self._step("encode", trial.encode, ply, self.encoded)]
        options = {"format": trial.format, **trial.options}
        if trial.needs_cameras:
            options["cameras"] = str(conditions.training_cameras)
        task = "compress" if trial.adaptive else "convert"
        return [*steps, self._best(lambda: self._worker("encode", task, ply, self.encoded, options))]

    def decode(self) -> _Outcome:
        if self.trial.decode:
            outcome = self._step("decode", self.trial.decode, self.encoded, self.decoded)
        else:
            outcome = self._best(lambda: self._worker("decode", "convert", self.encoded, self.decoded, {}))
        if not self.decoded.is_file():
            raise TrialError("decode: it wrote nothing")
        return outcome

    def _step(self, step: str, action: Call | Sequence[Any], input: Path, output: Path) -> _Outcome:
        """Run the words of a command, or one or more of the user's functions."""
        parts: Sequence[Any] = [action] if isinstance(action, Call) else action
        if not isinstance(parts[0], Call):
            return self._best(lambda: self._outside(step, parts, input, output))
        calls = [(call.function, call.settings, call.takes_cameras) for call in parts]
        options = {"calls": calls, "cameras": self.conditions.training_cameras}
        return self._best(lambda: self._worker(step, step, input, output, options))

    def _best(self, run: Callable[[], _Outcome]) -> _Outcome:
        """The fastest of the repeats. A run that had to compile kernels is not counted."""
        outcomes = [run() for _ in range(self.conditions.repeats)]
        if outcomes[-1].report.get("compiled"):
            outcomes.append(run())
        return min(outcomes, key=lambda outcome: outcome.usage.seconds)

    def _outside(self, step: str, words: Sequence[str], input: Path, output: Path) -> _Outcome:
        values = {
            "input": input,
            "output": output,
            "python": sys.executable,
            "threads": thread_count(),
            "cameras": self.conditions.training_cameras,
        }
        command = [PLACEHOLDER.sub(lambda match: str(values.get(match[1], match[0])), word) for word in words]
        return _Outcome(self._command(step, command, output, self.trial.folder), {})

    def _worker(self, step: str, task: str, input: Path, output: Path, options: dict[str, Any]) -> _Outcome:
        import cloudpickle

        job, result = self.work / "job.pickle", self.work / "report.json"
        limits = {name: getattr(current(), name) for name in ("threads", "memory", "scratch")}
        work = (_additions(self.trial), limits, task, (str(input), str(output)), options)
        try:
            job.write_bytes(pickle.dumps(sys.path) + cloudpickle.dumps(work))
        except (pickle.PicklingError, TypeError) as error:
            raise TrialError(f"{step}: its stages cannot be sent to another process: {error}") from error
        result.unlink(missing_ok=True)
        command = [sys.executable, "-m", "splatpack.bench.run.worker", str(job), str(result)]
        usage = self._command(step, command, output, None)
        if not result.exists():
            raise TrialError(f"{step}: it ended its process without a result")
        report = json.loads(result.read_bytes())
        return _Outcome(usage, report | {"modules": {p: file_hash(Path(p)) for p in report["modules"]}})

    def _command(self, step: str, command: list[str], output: Path, folder: str | None) -> Usage:
        shutil.rmtree(output.parent, ignore_errors=True)
        output.parent.mkdir()
        timeout = self.trial.timeout or self.conditions.timeout
        return run_measured(step, command, self.work, timeout, folder, self.trial.path)


def _additions(trial: Trial) -> tuple[list[Any], list[Any], dict[str, Any]]:
    """The stages, formats and orders of this process that a worker needs for the trial."""
    codec = trial.options.get("codec", {})
    ids = [stage["id"] for stage in codec.get("stages", ())]
    formats = [f for f in all_formats() if f.name == trial.format and not f.module.startswith("splatpack.")]
    orders = {name: order for name, order in ORDERS.items() if name == codec.get("order") and order.arrange}
    return [stage for stage in added_stages() if stage.id in ids], formats, orders
