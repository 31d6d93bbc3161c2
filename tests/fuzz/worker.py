"""A process that runs the cases named on its standard input, under caps on memory, disk and CPU time."""

import json
import resource
import signal
import sys
from functools import cache
from pathlib import Path

from numba.core import event

from tests.fuzz.cases import ODD_SCENES, Case, Seed

MEMORY_BYTES, FILE_BYTES = 2 << 30, 1 << 29
CPU_SECONDS = 10
"""For one case. The timer's signal has no handler, so that it also ends a kernel that never returns."""


class _FreeCompiling(event.Listener):
    """Stops the timer while Numba compiles."""

    def __init__(self):
        self.left = []

    def on_start(self, started):
        self.left.append(signal.setitimer(signal.ITIMER_PROF, 0)[0])

    def on_end(self, ended):
        signal.setitimer(signal.ITIMER_PROF, self.left.pop())


def main(seeds, folder, onward):
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_BYTES, MEMORY_BYTES))
    resource.setrlimit(resource.RLIMIT_FSIZE, (FILE_BYTES, FILE_BYTES))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    event.register("numba:compile", _FreeCompiling())
    seed_named = cache(lambda name: None if name == ODD_SCENES else Seed(Path(seeds, name)))
    for name, number in map(str.split, sys.stdin):
        case = Case(seed_named(name), int(number), Path(folder), float(onward))
        signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)
        print(json.dumps([case.run(), case.accepted]), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
