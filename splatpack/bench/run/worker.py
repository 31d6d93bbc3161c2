"""One of our own codecs in a process of its own, so that it is timed and stopped as an outside one is."""

from __future__ import annotations

import gc
import json
import pickle
import sys
from pathlib import Path
from typing import Any

import splatpack
from splatpack.errors import SplatpackError
from splatpack.runtime.progress import Listener, listen


class _CompilationWatch(Listener):
    compiled = False

    def note(self, text: str) -> None:
        self.compiled |= text.startswith("Compiling")


def _register(stages: list[Any], formats: list[Any], orders: dict[str, Any]) -> None:
    """What the sweep's process had added, in a script or a notebook, that this one would not know."""
    from splatpack.codec.orders import ORDERS
    from splatpack.codec.registry import register_stage
    from splatpack.formats.registry import register_format

    ORDERS.update(orders)
    for stage in stages:
        register_stage(stage)
    for format in formats:
        register_format(format)


def main(job_file: str, result_file: str) -> None:
    """Run the job that `splatpack.bench.run.measuring` pickled, and save what it reports."""
    gc.set_threshold(200_000, 20, 100)  # As the command line does.
    with open(job_file, "rb") as file:
        sys.path[:] = pickle.load(file)
        additions, limits, function, arguments, options = pickle.load(file)
    if any(additions):
        _register(*additions)
    watch = _CompilationWatch()
    try:
        with splatpack.resources(**limits), listen(watch):
            report = getattr(splatpack, function)(*arguments, **options)
    except SplatpackError as error:
        sys.exit(str(error))
    result = {"sections": report.sections, "notes": report.notes, "compiled": watch.compiled}
    Path(result_file).write_text(json.dumps(result))
    gc.freeze()


if __name__ == "__main__":
    main(*sys.argv[1:])
