"""How long the commands take that have little to do."""

import sys

from benchmarks.harness import LARGE, PLUSH, SHORT, SMALL, Command, Race, row

_NUMPY = {"importing NumPy": Command([sys.executable, "-c", "import numpy"])}


@row("start: --help", sizes=(), floors={SHORT: 1.0}, ceilings={LARGE: 0.3})
def overview(bench):
    return Race(bench.cli("--help"), _NUMPY, items=0)


@row("start: compress --help", sizes=(), floors={SHORT: 0.4}, ceilings={LARGE: 0.3})
def command_help(bench):
    return Race(bench.cli("compress", "--help"), _NUMPY, items=0)


@row("start: info", sizes=(), floors={SHORT: 0.25}, ceilings={LARGE: 0.3})
def info(bench):
    return Race(bench.cli("info", bench.ply), _NUMPY, items=0)


@row("info --stats: command", (SMALL, PLUSH, LARGE))
def statistics(bench):
    return Race(bench.cli("info", bench.ply, "--stats"), input=bench.ply)


@row("bench: one codec in four views, command", (SMALL, PLUSH))
def sweep(bench):
    out = bench.folder / "results"
    return Race(bench.cli("bench", bench.ply, "--out", out, "--only", "splat", "--views", 4, output=out))
