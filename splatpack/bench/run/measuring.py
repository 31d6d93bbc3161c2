"""One trial on one scene: encode, decode, judge."""

from __future__ import annotations

import json
import os
import pickle
import shutil
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cloudpickle

from splatpack.bench.output.report import Row, SceneFacts
from splatpack.bench.plan.config import PLACEHOLDER
from splatpack.bench.plan.trials import Trial
from splatpack.bench.run.processes import TrialError, Usage, run_measured
from splatpack.bench.run.scoring import Judge
from splatpack.codec.orders import ORDERS
from splatpack.codec.registry import added_stages
from splatpack.errors import SplatpackError
from splatpack.formats.registry import all_formats, open_source
from splatpack.runtime.resources import current, thread_count


@dataclass(frozen=True)
class Conditions:
    """What every trial of one scene shares."""

    scene: SceneFacts
    ply: Path
    training_cameras: Path | None
    timeout: float
    repeats: int


def measure(trial: Trial, conditions: Conditions, judge: Judge, work: Path) -> tuple[Row, bytes | None]:
    """A row, which says so if the codec fails, and its picture. The files stay in `work`/encoded."""
    scene = conditions.scene
    row = Row(scene=scene.name, codec=trial.codec, setting=trial.setting)
    row.ending, row.outside = trial.ending, bool(trial.encode)
    run = _Run(trial, conditions, work)
    try:
        usage, report = run.encode()
        row.encode_seconds, row.encode_memory = usage.seconds, usage.memory
        row.size = sum(path.stat().st_size for path in run.encoded.parent.rglob("*") if path.is_file())
        if not row.size:
            raise TrialError("encode: it wrote nothing")
        row.set_rates(scene)
        sections = report.get("sections") or _sections(run.encoded, row.size)
        row.bits = {name: 8 * size / scene.count for name, size in sections.items() if size}
        usage = run.decode()
        row.decode_seconds, row.decode_memory = usage.seconds, usage.memory
        verdict = judge.judge(run.decoded)
    except (TrialError, SplatpackError) as error:
        row.status = error.status if isinstance(error, TrialError) else "failed"
        row.message = str(error).replace(f"{work}{os.sep}", "")
        return row, None
    row.count, row.worst_psnr = verdict.count, verdict.worst_psnr
    row.psnr, row.ssim = verdict.score.psnr, verdict.score.ssim
    row.message = " ".join(report.get("notes", ()))
    return row, verdict.picture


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

    def encode(self) -> tuple[Usage, dict[str, Any]]:
        trial, conditions = self.trial, self.conditions
        if trial.needs_cameras and conditions.training_cameras is None:
            raise TrialError("encode: it needs --train-cameras")
        if trial.encode:
            return self._best(lambda: self._outside("encode", trial.encode, conditions.ply, self.encoded))
        options = {"format": trial.format, **trial.options}
        if trial.needs_cameras:
            options["cameras"] = str(conditions.training_cameras)
        function = "compress" if trial.adaptive else "convert"
        return self._best(lambda: self._own("encode", function, conditions.ply, self.encoded, options))

    def decode(self) -> Usage:
        trial = self.trial
        if trial.decode:
            usage = self._best(lambda: self._outside("decode", trial.decode, self.encoded, self.decoded))[0]
        else:
            usage = self._best(lambda: self._own("decode", "convert", self.encoded, self.decoded, {}))[0]
        if not self.decoded.is_file():
            raise TrialError("decode: it wrote nothing")
        return usage

    def _best(self, step: Callable[[], tuple[Usage, dict[str, Any]]]) -> tuple[Usage, dict[str, Any]]:
        """The fastest of the repeats. A run that had to compile kernels is not counted."""
        runs = [step() for _ in range(self.conditions.repeats)]
        if runs[-1][1].get("compiled"):
            runs.append(step())
        return min(runs, key=lambda run: run[0].seconds)

    def _outside(
        self, step: str, words: Sequence[str], input: Path, output: Path
    ) -> tuple[Usage, dict[str, Any]]:
        values = {
            "input": input,
            "output": output,
            "python": sys.executable,
            "threads": thread_count(),
            "cameras": self.conditions.training_cameras,
        }
        command = [PLACEHOLDER.sub(lambda match: str(values.get(match[1], match[0])), word) for word in words]
        return self._command(step, command, output, self.trial.folder), {}

    def _own(
        self, step: str, function: str, input: Path, output: Path, options: dict[str, Any]
    ) -> tuple[Usage, dict[str, Any]]:
        job, result = self.work / "job.pickle", self.work / "report.json"
        limits = {name: getattr(current(), name) for name in ("threads", "memory", "scratch")}
        work = (_additions(self.trial), limits, function, (str(input), str(output)), options)
        try:
            job.write_bytes(pickle.dumps(sys.path) + cloudpickle.dumps(work))
        except (pickle.PicklingError, TypeError) as error:
            raise TrialError(f"{step}: its stages cannot be sent to another process: {error}") from error
        command = [sys.executable, "-m", "splatpack.bench.run.worker", str(job), str(result)]
        return self._command(step, command, output, None), json.loads(result.read_bytes())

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
