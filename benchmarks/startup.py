"""How long the command takes when it has next to nothing to do, and on its first run."""

import os
import subprocess
import sys
import time

from benchmarks.harness import LARGE, SHORT, SMALL, Command, Figure, Race, row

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


def _first_run(bench, *options):
    """The seconds that an empty cache of compiled code adds to a compression."""
    command = [*map(str, bench.cli("compress", bench.ply, bench.folder / "a.spk", "-f", *options).arguments)]
    environment = os.environ | {"NUMBA_CACHE_DIR": str(bench.folder / "cache")}

    def run():
        started = time.perf_counter()
        done = subprocess.run(command, env=environment, capture_output=True, text=True, check=True)
        return time.perf_counter() - started, "Compiling" in done.stderr

    (cold, announced), (warm, again) = run(), run()
    facts = {"first run, s": cold, "second, s": warm, "announced": announced, "cached": not again}
    return Figure(cold - warm, "s", facts)


@row("start: compiling for the first compress", sizes=(), ceilings={SMALL: 20})
def first_adaptive(bench):
    return _first_run(bench)


@row("start: compiling for the first compress --preset chunked", sizes=(), ceilings={SMALL: 20})
def first_chunked(bench):
    return _first_run(bench, "--preset", "chunked")
