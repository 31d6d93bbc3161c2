"""The folder of a sweep: its lock, its cache, and the files that it ends up with."""

from __future__ import annotations

import json
import os
import re
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from splatpack.bench.output.report import BenchReport
from splatpack.bench.output.tables import rows_csv
from splatpack.bench.plan.scenes import CACHE_FOLDER
from splatpack.bench.run.cache import RowCache, file_hash, fingerprint
from splatpack.errors import OutputError
from splatpack.runtime.locations import is_url
from splatpack.runtime.outputs import Output
from splatpack.runtime.scratch import try_lock

_TABLES = {"table-means": True, "table-scenes": False}
_TABLE_KINDS = {"csv": "csv", "md": "markdown", "tex": "latex"}


class SweepFolder:
    """Without `force`, it replaces only files that a sweep wrote and that have not changed since.

    A receipt, named by the hash of a file's name and content, is saved before each file is.
    """

    def __init__(self, out: str, force: bool) -> None:
        if is_url(out) or not out or os.path.isfile(out):
            raise OutputError(f"{out}: --out must be a folder on this machine")
        self._name, self._path, self._force = out, Path(out).absolute(), force
        self.cache, self.work = RowCache(self._path / CACHE_FOLDER), self._path / CACHE_FOLDER / "work"

    def check(self, names: Iterable[str]) -> None:
        """Refuse if any of these files or folders is there, and is the user's."""
        for name in () if self._force else names:
            if os.path.lexists(self._path / name) and not self._receipt(name).exists():
                cause = "already exists, and is not as a sweep left it"
                raise OutputError(f"{Path(self._name, name)}: {cause}; move it, or use --force to replace it")

    @contextmanager
    def locked(self) -> Iterator[None]:
        (self._path / CACHE_FOLDER / "receipts").mkdir(parents=True, exist_ok=True)
        with (self._path / CACHE_FOLDER / "lock").open("ab") as lock:
            if not try_lock(lock):
                raise OutputError(f"{self._name}: another sweep is running there")
            try:
                yield
            except KeyboardInterrupt as error:
                error.add_note(
                    f"the finished rows are in {self._name}, and the same command resumes from them"
                )
                raise
            finally:
                shutil.rmtree(self.work, ignore_errors=True)

    def holds(self, name: str, key: str) -> bool:
        """Whether `name` is as it was when it was stored for the row with this key."""
        receipt = self._receipt(name)
        return receipt.exists() and receipt.read_text() == key

    def store(self, name: str, made: Path, key: str = "") -> None:
        """Move a file or folder from `work` into place."""
        self.check([name])
        target = self._path / name
        self._receipt(name, made).write_text(key)
        if made.is_dir():
            target.parent.mkdir(exist_ok=True)
            if os.path.lexists(target):
                target.rename(made.with_name("replaced"))
            made.rename(target)
        else:
            with Output(target, force=True) as output:
                output.file.write(made.read_bytes())

    def publish(self, report: BenchReport) -> None:
        """Write the plots, the tables and the page."""
        from splatpack.bench.output.page import report_page
        from splatpack.bench.output.plots import figure_files

        scenes, drawings = [scene.name for scene in report.scenes], {}
        for name, stem in _plot_stems(scenes, [group.name for group in report.means]).items():
            for metric in report.metrics():
                files = figure_files(report.figure(name, metric))
                for kind, data in files.items():
                    self._save(f"{stem}-{metric}.{kind}", data)
                drawings[name, metric] = files["svg"]
        report.plots += [f"{slug(name)}-psnr.png" for name in scenes]
        for stem, means in _TABLES.items():
            for ending, method in _TABLE_KINDS.items():
                self._save(f"{stem}.{ending}", getattr(report.paper_table(means), method)())
        self._save("results.json", json.dumps(report.to_json(), indent=1))
        self._save("results.csv", rows_csv(report.rows))
        self._save("report.html", report_page(report, drawings, self.cache))

    def _save(self, name: str, data: bytes | str) -> None:
        made = self.work / "result"
        made.write_bytes(data.encode(errors="backslashreplace") if isinstance(data, str) else data)
        self.store(name, made)

    def _receipt(self, name: str, content: Path | None = None) -> Path:
        root = content or self._path / name
        files = filter(Path.is_file, [root, *sorted(root.rglob("*"))])
        hashes = [(path.relative_to(root).as_posix(), file_hash(path)) for path in files]
        return self._path / CACHE_FOLDER / "receipts" / fingerprint(name, hashes)


def result_names(scenes: Sequence[str], datasets: Sequence[str], metrics: Sequence[str]) -> list[str]:
    """The files that `publish` will write."""
    stems = _plot_stems(scenes, datasets).values()
    plots = [f"{stem}-{metric}.{kind}" for stem in stems for metric in metrics for kind in ("png", "svg")]
    tables = [f"{stem}.{ending}" for stem in _TABLES for ending in _TABLE_KINDS]
    return ["results.json", "results.csv", "report.html", *tables, *plots]


def kept_name(scene: str, codec: str, setting: str) -> str:
    """The folder for a row's encoded files."""
    return f"files/{slug(f'{scene} {codec} {setting}')}"


def emptied(folder: Path) -> Path:
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    return folder


def slug(name: str) -> str:
    """A file name that no other name shares."""
    plain = re.sub(r"[^A-Za-z0-9=+-]+", "_", name.strip())[:100]
    return plain if plain.replace("_", " ") == name.strip() else f"{plain}_{fingerprint(name)[:6]}"


def _plot_stems(scenes: Sequence[str], datasets: Sequence[str]) -> dict[str, str]:
    means = {name: f"mean.{slug(name)}" for name in datasets if len(scenes) > 1}
    return means | {name: slug(name) for name in scenes}
