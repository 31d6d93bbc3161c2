"""Every trial on every scene, resuming from the rows already in the folder."""

from __future__ import annotations

import dataclasses
import os
import platform
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Unpack

from splatpack import __version__
from splatpack.bench.output.folder import STATE, claimed, emptied, publish, slug
from splatpack.bench.output.report import BenchReport, Row, SceneFacts
from splatpack.bench.plan.config import PEERS_FILE, entry_trials, point_row, read_config
from splatpack.bench.plan.scenes import Subject, find_subjects
from splatpack.bench.plan.trials import DEFAULT_QUALITIES, Trial, built_in_trials, choose, for_degree
from splatpack.bench.run.cache import file_key, fingerprint, trial_key
from splatpack.bench.run.journal import Journal
from splatpack.bench.run.measuring import Conditions, measure
from splatpack.bench.run.scoring import Judge
from splatpack.errors import OptionError
from splatpack.formats.registry import open_source
from splatpack.jobs.compare import GENERATED_VIEWS
from splatpack.jobs.options import Shared, public
from splatpack.jobs.settings import CompressSettings
from splatpack.render.camera_files import save_cameras
from splatpack.runtime.options import Option
from splatpack.runtime.progress import note, task
from splatpack.runtime.report import format_size
from splatpack.runtime.resources import thread_count

DEFAULT_TIMEOUT = 600.0

_ONLY = Option("NAMES", "Run only these codecs: names or patterns, such as 'spk-*,sog'.", many=True)
_QUALITIES = Option("DB,...", "Targets of the adaptive codecs. Default: 34,38,42,46.", flags=["--quality"])
_EACH = "Once, or once for each scene."
_CAMERAS = Option("PATH", f"Test cameras; no codec sees them. {_EACH} Default: generated.", many=True)
_TRAIN_CAMERAS = Option("PATH", f"Training cameras: adds curves of compress with them. {_EACH}", many=True)


@public()
def bench(
    scenes: Any,
    out: Annotated[
        str | os.PathLike[str], Option("DIR", "Folder for the results. A sweep there is resumed.")
    ],
    *,
    codecs: Annotated[Any, Option("FILE", "A TOML file of further codecs.", many=True)] = None,
    peers: Annotated[bool, Option("Add splat-transform, gsply and GaussForge.")] = False,
    only: Annotated[str | Sequence[str] | None, _ONLY] = None,
    qualities: Annotated[Sequence[float], _QUALITIES] = DEFAULT_QUALITIES,
    points: Sequence[Mapping[str, Any]] = (),
    anchor: Annotated[str | None, Option("NAME", "Anchor of the BD-rates. Default: sog.")] = None,
    cameras: Annotated[Any, _CAMERAS] = None,
    train_cameras: Annotated[Any, _TRAIN_CAMERAS] = None,
    refine: Annotated[bool, Option("Add curves of compress --refine. Slow.")] = False,
    views: Annotated[int | None, Option("N", "Views to generate, or to pick from --cameras.")] = None,
    timeout: Annotated[float, Option("SECONDS", "Limit for each encode and decode.")] = DEFAULT_TIMEOUT,
    repeats: Annotated[int, Option("N", "Time each step N times, and keep the best.")] = 1,
    keep: Annotated[bool, Option("Keep the encoded files, in DIR/files.")] = False,
    force: Annotated[bool, Option("Measure again what DIR already holds.", flags=["--force", "-f"])] = False,
    read_options: dict[str, Any] | None = None,
    **shared: Unpack[Shared],
) -> BenchReport:
    """Sweep codecs over scenes, and write tables, plots and a page into the folder `out`.

    `scenes` is a scene, a list, or a mapping from names. `codecs` is a TOML file; or a mapping from a name
    to a `Codec`, to a list or mapping of them, or to an entry as in that file; or a list of both kinds.
    `only` picks among these, the built-in codecs and the `peers` by shell patterns. `cameras` judge, and
    `train_cameras` go to the encoders that ask for them; each is one set, or a list with a set for each
    scene. `train_cameras` and `refine` each add curves of `compress` that use them. Rows from an earlier
    run are reused unless `force` is set.
    """
    if not 0 < timeout < 1e9 or repeats < 1 or (views is not None and views < 1):
        raise OptionError("--timeout must be above 0, and --repeats and --views at least 1")
    if not qualities:
        raise OptionError("--quality is a list of PSNRs in dB, such as 34,38,42")
    for quality in qualities:
        CompressSettings(quality=quality)  # Refuses a bad value before any row is measured.
    subjects = find_subjects(scenes, cameras, train_cameras, read_options)
    posed = any(subject.training_cameras for subject in subjects)
    trials = built_in_trials(sorted(set(qualities)), posed, refine)
    trials, given = _plan(trials, codecs, peers, only, points)
    anchor = _anchor(anchor, [*(trial.codec for trial in trials), *(row.codec for row in given)])
    given = [_placed(row, subjects) for row in given]
    with claimed(os.fspath(out), force) as folder:
        sweep = _Sweep(folder, trials, views, timeout, repeats, keep, force)
        facts = [sweep.run(subject) for subject in subjects]
        for row in given:
            row.set_rates(next(scene for scene in facts if scene.name == row.scene))
        rows = [*sweep.rows, *given]
        report = BenchReport(
            folder=os.fspath(out), scenes=facts, rows=rows, anchor=anchor, machine=_machine()
        )
        for subject in subjects:
            if seen := subject.with_views(views).seen_views():
                report.notes.append(
                    f"{subject.name}: {seen} of the cameras that judge are training cameras too, which "
                    "flatters the codecs that were given them."
                )
        if sweep.reused:
            report.notes.append(f"Reused {sweep.reused} rows of an earlier run; --force measures them again.")
        if failures := sum(row.status in ("failed", "timeout") for row in rows):
            report.notes.append(f"{failures} of {len(rows)} rows failed or timed out; the report says why.")
        publish(report, folder, sweep.journal)
    return report


def _plan(
    trials: list[Trial], codecs: Any, peers: bool, only: Any, points: Sequence[Mapping[str, Any]]
) -> tuple[list[Trial], list[Row]]:
    """The built-in `trials` and the user's, as far as `only` picks them; and the given points."""
    given = [point_row(point) for point in points]
    origins = list(codecs) if isinstance(codecs, list | tuple) else [codecs] * (codecs is not None)
    for origin in [PEERS_FILE] * peers + origins:
        if isinstance(origin, Mapping):
            added = [trial for name, entry in origin.items() for trial in entry_trials(name, entry)]
        elif isinstance(origin, str | os.PathLike) or hasattr(origin, "read"):
            config = read_config(origin)
            added, given = config.trials, given + config.points
        else:
            raise OptionError('codecs need names: write codecs={"mine": codec}')
        if taken := {trial.codec for trial in added} & {trial.codec for trial in trials}:
            raise OptionError(f"there is already a codec named {min(taken)!r}; give yours another name")
        trials = trials + added
    trials = choose(trials, [only] if isinstance(only, str) else only)
    if taken := {row.codec for row in given} & {trial.codec for trial in trials}:
        raise OptionError(f"points and a codec share the name {min(taken)!r}; give the points another")
    return trials, given


def _anchor(anchor: str | None, codecs: list[str]) -> str:
    if not codecs:
        raise OptionError("there is no codec to measure")
    if anchor is not None and anchor not in codecs:
        raise OptionError(f"the anchor {anchor!r} is not in this sweep: {', '.join(dict.fromkeys(codecs))}")
    return anchor or ("sog" if "sog" in codecs else codecs[0])


def _placed(row: Row, subjects: list[Subject]) -> Row:
    names = [subject.name for subject in subjects]
    if row.scene not in names and (row.scene or len(names) > 1):
        raise OptionError(f"a point of {row.codec!r} must name its scene, one of: {', '.join(names)}")
    return dataclasses.replace(row, scene=row.scene or names[0])


@dataclasses.dataclass
class _Sweep:
    folder: Path
    trials: list[Trial]
    views: int | None
    timeout: float
    repeats: int
    keep: bool
    force: bool
    rows: list[Row] = dataclasses.field(default_factory=list)
    reused: int = 0

    def __post_init__(self) -> None:
        self.journal = Journal(self.folder / STATE)
        if self.force:
            self.journal.clear()

    def run(self, subject: Subject) -> SceneFacts:
        work = emptied(self.folder / STATE / "work")
        subject = subject.with_views(self.views)
        # A column that guides one codec must not be charged to the others, which would store it.
        hints = {hint for trial in self.trials for hint in trial.hints}
        plain, judge = self._conditions(subject, subject.as_ply(work / "source.ply", hints), work), None
        hinted = dataclasses.replace(plain, ply=subject.as_ply(work / "hinted.ply")) if hints else plain
        facts, hinted_key = plain.scene, file_key(hinted.ply) if hints else None
        trials = for_degree(self.trials, facts.sh_degree)
        with task(f"Sweeping {subject.name}", len(trials)) as advance:
            for trial in trials:
                aids = trial.needs_cameras and subject.training_cameras, trial.hints and hinted_key
                key = fingerprint(facts.key, aids, thread_count(), self.repeats, trial_key(trial))
                kept = self.folder / "files" / slug(f"{subject.name} {trial.codec} {trial.setting}")
                row = self.journal.row(key)
                if row and self._still_holds(row, trial) and (kept.exists() or not self.keep or not row.size):
                    self.reused += 1
                else:
                    judge = judge or self._judge(subject, plain, work)
                    row = self._measure(trial, hinted if trial.hints else plain, judge, key, kept)
                self.rows.append(dataclasses.replace(row, scene=subject.name, codec=trial.codec))
                advance(1)
        return facts

    def _conditions(self, subject: Subject, ply: Path, work: Path) -> Conditions:
        poses = None
        views = len(subject.cameras) if subject.cameras else self.views or GENERATED_VIEWS
        with open_source(ply) as source:
            numbers = source.header.count, source.header.sh_degree, ply.stat().st_size, views
        if subject.training_cameras:
            save_cameras(poses := work / "cameras.json", subject.training_cameras)
        facts = SceneFacts(subject.name, *numbers, not subject.cameras, subject.key(ply, views))
        return Conditions(facts, ply, poses, self.timeout, self.repeats)

    def _still_holds(self, row: Row, trial: Trial) -> bool:
        """A failure may have been mended since; a time limit is only worth meeting again if it is longer."""
        return row.status == "ok" or (
            row.status == "timeout" and row.timeout >= (trial.timeout or self.timeout)
        )

    def _judge(self, subject: Subject, conditions: Conditions, work: Path) -> Judge:
        judge = Judge(conditions.ply, subject.name, subject.cameras, conditions.scene.views, work)
        self.journal.save_picture(conditions.scene.key, judge.picture)
        return judge

    def _measure(self, trial: Trial, conditions: Conditions, judge: Judge, key: str, kept: Path) -> Row:
        work = emptied(self.folder / STATE / "work" / "trial")
        row, picture = measure(trial, conditions, judge, work)
        row.key, row.timeout = key, trial.timeout or self.timeout
        if self.keep and row.size:
            emptied(kept).rmdir()
            (work / "encoded").rename(kept)
        if picture:
            self.journal.save_picture(key, picture)
        self.journal.save_row(row)
        done = f"{format_size(row.size or 0)}, {row.psnr:.2f} dB" if row.status == "ok" else row.message
        note(f"{row.scene}, {trial.codec} {trial.setting}".rstrip() + f": {done}")
        return row


def _machine() -> dict[str, Any]:
    system = f"{platform.system()} {platform.machine()}"
    return {
        "splatpack": __version__,
        "python": platform.python_version(),
        "system": system,
        "threads": thread_count(),
    }
