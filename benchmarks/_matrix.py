"""Every command beside its Python twin, its fastest peer and its floor, on a small and a large capture.

It is a view of rows that the topics declare. `compress` to a quality, which `demo` also runs, and `--lod`
take too long to be here: see the topics `surveys`, `adaptive`, `lod` and `cold`.
"""

from __future__ import annotations

import sys
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from benchmarks._results import Line, Result, format_seconds, run_row
from benchmarks._timing import Budget
from benchmarks.harness import CAMPSITE, PLUSH, Bench, Call, Race, Row, loaded_scene
from splatpack.bench.run.processes import TrialError
from splatpack.cli.main import run
from splatpack.runtime.report import format_size

HEADINGS = ("job", "scene", "command", "memory", "floor", "fastest peer", "call", "fastest peer's call")

_BUDGETS = {PLUSH: Budget(0.2, enough=2), CAMPSITE: Budget(0, enough=1)}
"""plush goes first, and leaves the code of every contender warm for campsite."""
_NEVER_FASTEST = ("judge.py", "splat-transform --decimate-adaptive", "splat-transform from SPZ")
_LEFT_OUT = {PLUSH: _NEVER_FASTEST, CAMPSITE: (*_NEVER_FASTEST, "splat-transform --decimate")}
"""Baselines that would add minutes. Their rows still race them."""


class Job(NamedTuple):
    name: str
    command: str | None
    """The name of a row."""
    call: str | None = None
    """A row that races the function. Without one, the command's own function is run in this process."""
    sizes: tuple[str, ...] = (PLUSH, CAMPSITE)


def _conversion(name: str) -> Job:
    return Job(name, f"{name}: command", f"{name}: call")


_JOBS = (
    Job("info", "start: info"),
    Job("info --stats", "info --stats: command"),
    Job("verify", "spk: verify, command"),
    Job("compress --preset chunked", "spk chunked: compress, command"),
    Job("decompress, adaptive", "adaptive: decompress, command"),
    Job("decompress, chunked", "spk chunked: decompress, command"),
    Job("PLY to lossless .spk", "spk lossless: convert, command"),
    _conversion("PLY to compressed PLY"),
    _conversion("compressed PLY to PLY"),
    _conversion("PLY to SPZ v4"),
    _conversion("SPZ v4 to PLY"),
    Job("PLY to SOG with SH", "PLY to SOG with SH: command", sizes=(PLUSH,)),
    Job("PLY to SOG without SH", "PLY to SOG without SH: command"),
    Job("SOG to PLY", "SOG to PLY: command"),
    Job("convert --rotate", "edit: rotate"),
    Job("convert --upright", "edit: stand upright"),
    Job("convert --clean", "edit: clean"),
    Job("decimate --keep 25%", "decimate: to 25%"),
    Job("render", "render: picture, command"),
    Job("compare --cameras", "render: compare, command"),
    Job("view --export", "viewer: export a PLY"),
    Job("bench, one codec", "bench: one codec in four views, command", sizes=(PLUSH,)),
    Job("read adaptive .spk", None, "adaptive: read, call"),
    *(Job(name, None, name) for name in ("read PLY", "read SPZ v4", "read SPZ v3", "write PLY")),
)


def table(rows: list[Row], words: list[str], sizes: list[str] | None, baselines: bool) -> Iterator[Line]:
    """A line for each job whose name holds one of `words`, on each scene."""
    named = {row.name: row for row in rows}
    jobs = [job for job in _JOBS if any(word.lower() in job.name.lower() for word in words or [""])]
    for size in sizes or _BUDGETS:
        for job in (job for job in jobs if size in job.sizes):
            command = job.command and _changed(named[job.command], _without_slow_peers)
            call = (
                _changed(named[job.call], _without_slow_peers)
                if job.call
                else _changed(command, _in_process, ", in process")
            )
            pair = [
                run_row(row, size, _BUDGETS[size], baselines) if row else Result("", size)
                for row in (command, call)
            ]
            for result in pair:
                for text in [*result.failures, *result.omissions]:
                    print(f"{result.name} ({size}): {text}", file=sys.stderr)
            yield [job.name, size, *_cells(*pair)], [result for result in pair if result.name]
        loaded_scene.cache_clear()


def _changed(row: Row, change, suffix: str = "") -> Row:
    """The row with its race passed through `change`, and with no limits."""
    return Row(row.name + suffix, lambda bench: change(row.setup(bench), bench), row.sizes, {}, {}, {})


def _without_slow_peers(race: Race, bench: Bench) -> Race:
    kept = {name: peer for name, peer in race.baselines.items() if name not in _LEFT_OUT[bench.size]}
    return replace(race, baselines=kept)


def _in_process(race: Race, bench: Bench) -> Race:
    """A command does nothing but parse its arguments, in a millisecond or two, and call its twin."""
    arguments = [str(word) for word in race.ours.arguments[len(bench.cli().arguments) :]]
    return Race(Call(partial(_run_quietly, arguments), race.ours.output), items=race.items)


def _run_quietly(arguments: list[str]) -> None:
    if status := run([*arguments, "--quiet"]):
        raise TrialError(f"exit status {status}")


def _cells(command: Result, call: Result) -> list[str]:
    memory = format_size(command.memory) if command.memory else ""
    floor = format_seconds(command.byte_floor) if command.byte_floor else ""
    return [_ours(command), memory, floor, _peer(command), _ours(call), _peer(call)]


def _ours(result: Result) -> str:
    return format_seconds(result.ours.seconds) if result.ours else "FAILED" if result.failures else ""


def _peer(result: Result) -> str:
    if not result.ratio:
        return ""
    return f"{result.fastest} {format_seconds(result.baselines[result.fastest].seconds)}: {result.ratio:.1f}x"
