"""The folder of a sweep: who may write to it, and the files that it ends up with."""

from __future__ import annotations

import json
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from splatpack.bench.output.report import BenchReport
from splatpack.bench.run.cache import fingerprint
from splatpack.bench.run.journal import Journal, save
from splatpack.errors import OutputError
from splatpack.runtime.locations import is_url
from splatpack.runtime.outputs import check_output
from splatpack.runtime.scratch import try_lock

STATE = ".splatpack-bench"
"""The subfolder with the lock, the finished rows and the files of the trial in progress."""
_RESULTS = ("results.json", "results.csv", "report.html")


@contextmanager
def claimed(out: str, force: bool) -> Iterator[Path]:
    """The sweep's folder, locked. Only results that an earlier sweep left there are replaced unasked."""
    if is_url(out) or not out or os.path.isfile(out):
        raise OutputError(f"{out}: --out must be a folder on this machine")
    folder = Path(out).absolute()
    for name in _RESULTS:
        check_output(folder / name, force or (folder / STATE).is_dir())
    (folder / STATE).mkdir(parents=True, exist_ok=True)
    with (folder / STATE / "lock").open("ab") as lock:
        if not try_lock(lock):
            raise OutputError(f"{out}: another sweep is running there")
        try:
            yield folder
        except KeyboardInterrupt as error:
            error.add_note(f"the finished rows are in {out}, and the same command resumes from them")
            raise
        finally:
            shutil.rmtree(folder / STATE / "work", ignore_errors=True)


def emptied(folder: Path) -> Path:
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    return folder


def slug(name: str) -> str:
    """A file name that no other name shares."""
    plain = re.sub(r"[^A-Za-z0-9=+-]+", "_", name.strip())[:100]
    return plain if plain.replace("_", " ") == name.strip() else f"{plain}_{fingerprint(name)[:6]}"


def publish(report: BenchReport, folder: Path, journal: Journal) -> None:
    """Write the plots, the tables and the page."""
    from splatpack.bench.output.page import report_page
    from splatpack.bench.output.plots import METRICS, figure_files

    drawings = {}
    for scene in report.scenes:
        for metric in METRICS:
            files = figure_files(report.figure(scene.name, metric))
            for kind, data in files.items():
                save(folder / f"{slug(scene.name)}-{metric}.{kind}", data)
            drawings[scene.name, metric] = files["svg"]
        report.plots.append(f"{slug(scene.name)}-psnr.png")
    texts = json.dumps(report.to_json(), indent=1), report.csv(), report_page(report, drawings, journal)
    for name, text in zip(_RESULTS, texts, strict=True):
        save(folder / name, text.encode(errors="backslashreplace"))
