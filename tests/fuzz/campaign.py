"""Deals cases to worker processes that have Numba's bounds checks on, and gathers what goes wrong."""

import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

_HERE = Path(__file__).parent
# Numba's cache does not tell checked code from unchecked, so each needs its own.
CHECKED = {"NUMBA_BOUNDSCHECK": "1", "NUMBA_CACHE_DIR": str(_HERE / "__pycache__" / "checked")}


class Campaign:
    """The input of the first case of each kind of fault is kept, in `folder`/faults."""

    def __init__(self, folder, onward=0.0):
        self.folder, self.onward = folder, onward
        self.cases, self.accepted, self.faults = Counter(), Counter(), Counter()
        self.examples = {}
        self._lock = threading.Lock()

    def run(self, cases, workers):
        """`cases` are pairs of a seed's name and a number, which together decide all that is random."""
        pending = iter(list(cases))
        with ThreadPoolExecutor(workers) as pool:
            for done in [pool.submit(self._drive, pending) for _ in range(workers)]:
                done.result()

    def _drive(self, pending):
        with tempfile.TemporaryDirectory() as scratch:
            while not self._feed_worker(pending, Path(scratch)):
                pass

    def _feed_worker(self, pending, scratch):
        """Whether the worker lived to see the last case."""
        arguments = [self.folder / "seeds", scratch, str(self.onward)]
        with subprocess.Popen(
            [sys.executable, "-m", "tests.fuzz.worker", *arguments],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            cwd=_HERE.parents[1],
            env=os.environ | CHECKED | {"OPENBLAS_NUM_THREADS": "1"},
        ) as worker:
            for name, number in pending:
                print(name, number, file=worker.stdin, flush=True)
                if answer := worker.stdout.readline():
                    self._record(name, number, scratch, *json.loads(answer))
                    continue
                if worker.wait() >= 0:
                    raise RuntimeError(f"the fuzzer itself failed, at case {number} of {name}")
                cause = "out of time" if worker.returncode == -signal.SIGPROF else "crash"
                self._record(
                    name, number, scratch, (f"{cause} in {name}", f"signal {-worker.returncode}"), False
                )
                return False
        return True

    def _record(self, name, number, scratch, fault, accepted):
        with self._lock:
            self.cases[name] += 1
            self.accepted[name] += accepted
            if fault:
                kind, details = fault
                self.faults[kind] += 1
                if kind not in self.examples:
                    self.examples[kind] = f"--only {name} --first {number} --cases 1: {details}"
                    print(f"{kind}\n    {self.examples[kind]}", file=sys.stderr, flush=True)
                    kept = self.folder / "faults" / f"{name}-{number}"
                    shutil.copytree(scratch / "in", kept, dirs_exist_ok=True)

    def fault_list(self):
        return [f"{count:,} × {kind}" for kind, count in self.faults.most_common()]
