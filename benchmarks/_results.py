"""Running one row at one size, and holding it to its recorded limits."""

from __future__ import annotations

import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from benchmarks._timing import Budget, Timing, best_timing
from benchmarks.harness import DATA, Bench, Command, Figure, Race, Row, Skip
from splatpack.bench.run.processes import TrialError
from splatpack.runtime.report import format_size

HEADINGS = ("row", "size", "splatpack", "throughput", "memory", "baseline", "its time", "ratio", "notes")

_BYTE_FLOOR = Path(__file__).with_name("_byte_floor.py")
_NEAR_BYTE_FLOOR = 1.25
"""A command this close to the time of only moving its bytes passes, whatever its ratio."""


@dataclass
class Result:
    name: str
    size: str
    ours: Timing | None = None
    baselines: dict[str, Timing] = field(default_factory=dict)
    byte_floor: float | None = None
    throughput: str = ""
    figure: Figure | None = None
    notes: list[str] = field(default_factory=list)
    omissions: list[str] = field(default_factory=list)
    """What could not be run, and why."""
    failures: list[str] = field(default_factory=list)

    @property
    def fastest(self) -> str | None:
        return min(self.baselines, key=lambda name: self.baselines[name].seconds, default=None)

    @property
    def ratio(self) -> float | None:
        return (
            self.baselines[self.fastest].seconds / self.ours.seconds if self.ours and self.fastest else None
        )

    @property
    def memory(self) -> int | None:
        measured = self.ours or self.figure
        return measured.memory if measured else None

    def cells(self) -> list[str]:
        failures = [f"FAILED: {text}" for text in self.failures]
        ours, notes = self.ours, "; ".join([*failures, *self.omissions, *self.notes])
        value = f"{self.figure.value:,.4g} {self.figure.unit}" if self.figure else ""
        mine = (
            [format_seconds(ours.seconds), self.throughput, _bytes(ours.memory)]
            if ours
            else [value, "", _bytes(self.memory)]
        )
        theirs = ["", "", ""]
        if self.fastest and self.ratio:
            theirs = [
                self.fastest,
                format_seconds(self.baselines[self.fastest].seconds),
                f"{self.ratio:.2f}x",
            ]
        return [self.name, self.size, *mine, *theirs, notes]


Line = tuple[list[str], list[Result]]
"""The cells of one line of a table, and the measurements behind them."""


def run_row(row: Row, size: str, budget: Budget, baselines: bool = True) -> Result:
    result = Result(row.name, size)
    DATA.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=DATA) as folder, tempfile.TemporaryDirectory() as logs:
        try:
            bench = Bench(size, Path(folder))
            subject = row.setup(bench)
            if isinstance(subject, Figure):
                result.figure = subject
                result.notes += _facts(subject.facts)
            else:
                _race(result, subject, bench, Path(logs), budget, baselines)
        except Skip as reason:
            result.omissions.append(f"skipped: {reason}")
        except TrialError as error:
            result.failures.append(str(error))
    _check(result, row)
    return result


def _race(result: Result, race: Race, bench: Bench, logs: Path, budget: Budget, baselines: bool) -> None:
    ours = result.ours = best_timing(race.ours, logs, budget)
    if items := bench.count if race.items is None else race.items:
        result.throughput = f"{_quantity(items / ours.seconds)} {race.unit}/s"
    if ours.output_size is not None:
        result.notes.append(f"output {format_size(ours.output_size)}")
    if race.input and isinstance(race.ours, Command):
        moved = bench.folder / "moved.bin"
        mover = Command([sys.executable, _BYTE_FLOOR, race.input, moved, ours.output_size or 0], moved)
        result.byte_floor = best_timing(mover, logs, budget).seconds
        result.notes.append(f"moving the bytes {format_seconds(result.byte_floor)}")
        moved.unlink()
    for name, contender in race.baselines.items() if baselines else ():
        try:
            timing = result.baselines[name] = best_timing(contender, logs, budget)
        except (Skip, TrialError) as reason:
            result.omissions.append(f"no {name}: {reason}")
            continue
        output = timing.output_size and f"output {format_size(timing.output_size)}"
        parts = filter(None, [format_seconds(timing.seconds), _bytes(timing.memory), output])
        result.notes.append(f"{name} {', '.join(parts)}")
    result.notes += _facts(race.facts() if race.facts else {})


def _check(result: Result, row: Row) -> None:
    floor, ceiling, memory = (limits.get(result.size) for limits in (row.floors, row.ceilings, row.memory))
    ours, figure = result.ours, result.figure
    gain = figure.value if figure else result.ratio
    cost = figure.value if figure else ours and ours.seconds
    at_byte_floor = ours and result.byte_floor and ours.seconds <= _NEAR_BYTE_FLOOR * result.byte_floor
    if floor is not None and gain is not None and not gain >= floor and not at_byte_floor:
        result.failures.append(f"{gain:.3g} is below its floor of {floor:g}")
    if ceiling is not None and cost is not None and not cost <= ceiling:
        result.failures.append(f"{cost:.3g} is above its ceiling of {ceiling:g}")
    if memory is not None and result.memory and result.memory > memory:
        result.failures.append(f"{format_size(result.memory)} of memory is above {format_size(memory)}")


def table_line(cells: Sequence[str]) -> str:
    return "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |"


def _facts(facts: Any) -> list[str]:
    return [
        f"{name} {value:,.4g}" if isinstance(value, float) else f"{name} {value}"
        for name, value in facts.items()
    ]


def format_seconds(seconds: float) -> str:
    return f"{seconds * 1000:.3g} ms" if seconds < 0.1 else f"{seconds:.2f} s"


def _bytes(size: int | None) -> str:
    return "" if size is None else format_size(size)


def _quantity(number: float) -> str:
    scale, prefix = next(((s, p) for s, p in ((1e9, "G"), (1e6, "M"), (1e3, "k")) if number >= s), (1, ""))
    return f"{number / scale:.3g}{prefix}"
