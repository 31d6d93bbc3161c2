"""Timing one contender: the best of a few runs, never counting one that had to compile."""

from __future__ import annotations

import gc
import re
import shutil
import time
from dataclasses import dataclass
from pathlib import Path

from benchmarks.harness import Call, Command, Contender, Skip
from splatpack.bench.run.processes import run_measured

_TIMEOUT_SECONDS = 3600
_MOST_RUNS = 30


@dataclass(frozen=True)
class Timing:
    seconds: float
    memory: int | None
    """Peak resident bytes of a process, or what a call added to this one's."""
    output_size: int | None


@dataclass(frozen=True)
class Budget:
    repeating: float
    """The seconds to spend on runs after the first."""
    enough: float = 15
    """A first run of this many seconds is not repeated, unless it compiled."""


def best_timing(contender: Contender, work: Path, budget: Budget) -> Timing:
    started = time.perf_counter()
    first, compiled = _once(contender, work)
    if time.perf_counter() - started > budget.enough and not compiled:
        return first
    runs, started = [], time.perf_counter()
    while not runs or (time.perf_counter() - started < budget.repeating and len(runs) < _MOST_RUNS):
        runs.append(_once(contender, work)[0])
    memory = max((run.memory for run in runs if run.memory is not None), default=None)
    return Timing(min(run.seconds for run in runs), memory, runs[-1].output_size)


def _once(contender: Contender, work: Path) -> tuple[Timing, bool]:
    """A timing, and whether it may include compilation."""
    contender = contender if isinstance(contender, Call | Command) else Call(contender)
    output = contender.output
    if output is not None:
        shutil.rmtree(output) if output.is_dir() else output.unlink(missing_ok=True)
    seconds, memory, compiled = _call(contender) if isinstance(contender, Call) else _run(contender, work)
    files = [] if output is None else output.rglob("*") if output.is_dir() else [output]
    size = output and sum(file.stat().st_size for file in files if file.is_file())
    return Timing(seconds, memory, size), compiled


def _run(command: Command, work: Path) -> tuple[float, int | None, bool]:
    arguments = [str(argument) for argument in command.arguments]
    if shutil.which(arguments[0]) is None:
        raise Skip(f"{Path(arguments[0]).name} is not installed; $PEERS names the peers' folder")
    usage = run_measured("command", arguments, work, _TIMEOUT_SECONDS, None, [])
    log = (work / "command.log").read_text(errors="replace")
    return float(log.split()[-1]) if command.self_timed else usage.seconds, usage.memory, "Compiling" in log


def _call(call: Call) -> tuple[float, int | None, bool]:
    from numba.core import event

    gc.collect(1)
    before = _reset_peak()
    with event.install_recorder("numba:compile") as compilations:
        started = time.perf_counter()
        call.function()
        seconds = time.perf_counter() - started
    return seconds, None if before is None else _peak() - before, bool(compilations.buffer)


def _reset_peak() -> int | None:
    """Only Linux can start a process's peak afresh."""
    try:
        Path("/proc/self/clear_refs").write_text("5")
    except OSError:
        return None
    return _peak()


def _peak() -> int:
    return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])
