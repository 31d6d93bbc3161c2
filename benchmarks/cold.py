"""The first run of each kind of job, on an empty cache of compiled code. A figure is the seconds it adds."""

import os
import subprocess
import time
from functools import partial

from benchmarks.harness import SMALL, Figure, row

_COMMANDS = (
    "compress in.ply out.spk",
    "compress in.ply out.spk --preset chunked",
    "decompress in.spk out.ply",
    "convert in.ply out.spk",
    "convert in.ply out.spz",
    "convert in.spz out.ply",
    "convert in.ply out.compressed.ply",
    "convert in.ply out.sog",
    "convert in.sog out.ply",
    "convert in.ply out.ply --upright --clean",
    "decimate in.ply out.ply --keep 25%",
    "render in.ply out.png",
    "compare in.ply in.spz",
    "view in.ply --export out",
    "demo out",
)


def _argument(bench, word):
    if word == "in.spk":
        return bench.compressed()
    if word.startswith("in."):
        return bench.ply if word == "in.ply" else bench.converted(word)
    return word


def _first_run(line, bench):
    command = bench.cli(*(_argument(bench, word) for word in line.split()), "--force").arguments
    environment = os.environ | {"NUMBA_CACHE_DIR": str(bench.folder / "cache")}

    def run():
        started = time.perf_counter()
        done = subprocess.run(command, cwd=bench.folder, env=environment, capture_output=True, check=True)
        return time.perf_counter() - started, b"Compiling" in done.stderr

    (cold, announced), (warm, again) = run(), run()
    facts = {"first run, s": cold, "second, s": warm, "announced": announced, "cached": not again}
    return Figure(cold - warm, "s", facts)


for _line in _COMMANDS:
    _ceilings = {SMALL: 20} if _line.startswith("compress") else None
    row(f"cold: {_line}", (SMALL,), ceilings=_ceilings)(partial(_first_run, _line))
