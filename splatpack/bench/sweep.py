"""Every trial on every scene, resuming from the rows already in the folder."""

from __future__ import annotations

import dataclasses
import functools
import math
import os
import platform
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Unpack

from splatpack import __version__
from splatpack.bench.output.folder import SweepFolder, emptied, kept_name, result_names
from splatpack.bench.output.report import BenchReport
from splatpack.bench.output.rows import Row, SceneFacts, dataset_scenes
from splatpack.bench.plan.config import PEERS_FILE, entry_trials, point_row, read_config
from splatpack.bench.plan.scenes import BenchScene, find_scenes
from splatpack.bench.plan.trials import (
    DEFAULT_QUALITIES,
    Trial,
    at_quality,
    built_in_trials,
    choose,
    for_degree,
    next_quality,
)
from splatpack.bench.run.cache import file_hash, fingerprint, trial_key
from splatpack.bench.run.measuring import Conditions, measure
from splatpack.bench.run.scoring import Scorer
from splatpack.errors import OptionError
from splatpack.formats.reading import open_source
from splatpack.jobs.compare import GENERATED_VIEWS
from splatpack.jobs.comparison import PhotoScore
from splatpack.jobs.options import Shared, public
from splatpack.jobs.settings import CompressSettings
from splatpack.render.camera_files import save_cameras
from splatpack.render.perceptual import Lpips
from splatpack.runtime.options import Option
from splatpack.runtime.progress import note, task
from splatpack.runtime.report import format_size
from splatpack.runtime.resources import thread_count

DEFAULT_TIMEOUT = 600.0

_UNRELATED_DB = 14
"""Unrelated pictures score 6 to 13 dB against each other, and the hardest benchmark scenes about 21."""

_ONLY = Option("NAMES", "Run only these codecs: names or patterns, such as 'spk-*,sog'.", many=True)
_QUALITIES = Option(
    "DB,...",
    "Targets of the adaptive codecs. Default: 34,38,42,46, and more to reach the anchor.",
    flags=["--quality"],
)
_EACH = "Once, or once for each scene."
_CAMERAS = Option("PATH", f"Test cameras; no codec sees them. {_EACH} Default: generated.", many=True)
_TRAIN_CAMERAS = Option("PATH", f"Training cameras: adds curves of compress with them. {_EACH}", many=True)
_PHOTOS = Option(
    "DIR", f"Score against photos: a folder of datasets, or those of --cameras. {_EACH}", many=True
)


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
    qualities: Annotated[Sequence[float] | None, _QUALITIES] = None,
    points: Sequence[Mapping[str, Any]] = (),
    anchor: Annotated[str | None, Option("NAME", "Anchor of the BD-rates. Default: sog.")] = None,
    cameras: Annotated[Any, _CAMERAS] = None,
    train_cameras: Annotated[Any, _TRAIN_CAMERAS] = None,
    photos: Annotated[Any, _PHOTOS] = None,
    lpips: Annotated[
        bool | str | os.PathLike[str], Option("Also measure LPIPS; needs splatpack[lpips].")
    ] = False,
    refine: Annotated[bool, Option("Add curves of compress --refine. Slow.")] = False,
    views: Annotated[int | None, Option("N", "Views to generate, or to pick from --cameras.")] = None,
    width: Annotated[int | None, Option("PIXELS", "Score the test cameras or photos at this width.")] = None,
    timeout: Annotated[float, Option("SECONDS", "Limit for each encode and decode.")] = DEFAULT_TIMEOUT,
    repeats: Annotated[int, Option("N", "Time each step N times, and keep the best.")] = 1,
    keep: Annotated[bool, Option("Keep the encoded files, in DIR/files.")] = False,
    force: Annotated[bool, Option("Measure again what DIR already holds.", flags=["--force", "-f"])] = False,
    read_options: dict[str, Any] | None = None,
    **shared: Unpack[Shared],
) -> BenchReport:
    """Sweep codecs over scenes, and write tables, plots and a page into the folder `out`.

    `scenes` is a scene, a folder of them, a list, or a mapping from names. `codecs` is a TOML file, a
    mapping from names, or a list of both. A name maps to a `Codec`; a function from scene to scene; an
    (encode, decode) pair of functions; a list or mapping of those; or an entry as in that file, which may
    have a `function` to run first. `only` picks among these, the built-in codecs and the `peers`.

    `cameras` are the test cameras, and `train_cameras` go to the encoders that ask for them. `photos` is a
    folder of the test cameras' photos; or, without `cameras`, of datasets, which supply both sets. Each is
    given once, or as a list with one for each scene. `lpips` is True or the path of VGG-16's weights.
    Rows from an earlier run are reused unless `force` is set.
    """
    if not 0 < timeout < 1e9 or repeats < 1 or (views is not None and views < 1):
        raise OptionError("--timeout must be above 0, and --repeats and --views at least 1")
    if qualities is not None and not len(qualities):
        raise OptionError("--quality is a list of PSNRs in dB, such as 34,38,42")
    targets = sorted(set(DEFAULT_QUALITIES if qualities is None else qualities))
    for quality in targets:
        CompressSettings(quality=quality)  # Refuses a bad value before any row is measured.
    found = find_scenes(
        scenes,
        cameras=cameras,
        training_cameras=train_cameras,
        photos=photos,
        views=views,
        width=width,
        read_options=read_options,
    )
    built_in = built_in_trials(targets, any(scene.training_cameras for scene in found), refine)
    trials, given = _plan(built_in, codecs, peers, only, points)
    anchor = _anchor(anchor, [*(trial.codec for trial in trials), *(row.codec for row in given)])
    names, datasets = [s.name for s in found], list(dataset_scenes({s.name: s.dataset for s in found}))
    given = [_placed(row, names, datasets, bool(found[0].photos)) for row in given]
    folder = SweepFolder(os.fspath(out), force)
    folder.check(result_names(names, datasets, ["psnr", "ssim"] + ["lpips"] * bool(lpips)))
    folder.check(kept_name(name, t.codec, t.setting) for name in names for t in trials if keep)
    extendable = {trial.codec for trial in built_in if trial.adaptive and qualities is None} - {anchor}
    sweep = _Sweep(folder, trials, anchor, extendable, views, lpips, timeout, repeats, keep)
    with folder.locked():
        if force:
            folder.cache.clear()
        runs = [_SceneRun(sweep, scene) for scene in found]
        for run in runs:
            run.measure_all()
        report = _report(os.fspath(out), runs, given, anchor)
        folder.publish(report)
    return report


def _plan(
    trials: list[Trial], codecs: Any, peers: bool, only: Any, points: Sequence[Mapping[str, Any]]
) -> tuple[list[Trial], list[Row]]:
    """The built-in `trials` and the user's, as far as `only` picks them; and the given points."""
    given = [point_row(point) for point in points]
    origins = list(codecs) if isinstance(codecs, list | tuple) else [codecs] * (codecs is not None)
    for origin in [PEERS_FILE] * peers + origins:
        if isinstance(origin, Mapping):
            added: list[Trial] = []
            for name, entry in origin.items():
                added += entry_trials(name, entry, known=trials + added)
        elif isinstance(origin, str | os.PathLike) or hasattr(origin, "read"):
            config = read_config(origin)
            added, given = config.trials, given + config.points
        else:
            raise OptionError('codecs need names: write codecs={"mine": codec}')
        if taken := {trial.codec for trial in added} & {trial.codec for trial in trials}:
            raise OptionError(f"there is already a codec named {min(taken)!r}; give yours another name")
        trials = trials + added
    trials = choose(trials, only)
    if taken := {row.codec for row in given} & {trial.codec for trial in trials}:
        raise OptionError(f"points and a codec share the name {min(taken)!r}; give the points another")
    return trials, given


def _anchor(anchor: str | None, codecs: list[str]) -> str:
    if not codecs:
        raise OptionError("there is no codec to measure")
    if anchor is not None and anchor not in codecs:
        raise OptionError(f"the anchor {anchor!r} is not in this sweep: {', '.join(dict.fromkeys(codecs))}")
    # A single point has a PSNR in common with few others, so a codec with several settings comes first.
    curves = [codec for codec in codecs if codecs.count(codec) > 1]
    return anchor or ("sog" if "sog" in codecs else (curves or codecs)[0])


def _placed(point: Row, scenes: list[str], datasets: list[str], against_photos: bool) -> Row:
    """A given point with its scene or dataset. In a sweep with photos, its scores count as against them."""
    if point.scene not in scenes + datasets and (point.scene or len(scenes) > 1):
        names = ", ".join(dict.fromkeys(scenes + datasets))
        raise OptionError(f"a point of {point.codec!r} must name its scene, one of: {names}")
    point = dataclasses.replace(point, scene=point.scene or scenes[0])
    if not against_photos:
        return point
    score = PhotoScore("", math.nan, point.psnr or 0, point.ssim or math.nan, point.lpips)
    return dataclasses.replace(point, photos=score, psnr=None, ssim=None, lpips=None)


@dataclasses.dataclass
class _Sweep:
    """What all scenes share."""

    folder: SweepFolder
    trials: list[Trial]
    anchor: str
    extendable: set[str]
    """The codecs that may be given further qualities, to reach the anchor."""
    views: int | None
    lpips: bool | str | os.PathLike[str]
    timeout: float
    repeats: int
    keep: bool

    def __post_init__(self) -> None:
        self.perceptual = Lpips(None if self.lpips is True else self.lpips) if self.lpips else None


class _SceneRun:
    """Every trial on one scene. Nothing is rendered unless a row has to be measured."""

    def __init__(self, sweep: _Sweep, scene: BenchScene) -> None:
        self._sweep, self._scene, self._work = sweep, scene, sweep.folder.work
        self.facts: SceneFacts
        self.rows: list[Row] = []
        self.notes, self.reused = list(scene.notes), 0

    def measure_all(self) -> None:
        self._prepare()
        trials = for_degree(self._sweep.trials, self.facts.sh_degree)
        with task(f"Sweeping {self._scene.name}", len(trials)) as advance:
            for trial in trials:
                self.rows.append(self._row(trial))
                advance(1)
        for codec in dict.fromkeys(trial.codec for trial in trials if trial.codec in self._sweep.extendable):
            self._extend([trial for trial in trials if trial.codec == codec])

    def _prepare(self) -> None:
        sweep, scene, work = self._sweep, self._scene, emptied(self._work)
        # A column that guides one codec must not be charged to the others, which would store it.
        hints = {hint for trial in sweep.trials for hint in trial.hints}
        self._ply = scene.as_ply(work / "source.ply", hints)
        views = len(scene.cameras) or sweep.views or GENERATED_VIEWS
        with open_source(self._ply) as source:
            numbers = source.header.count, source.header.sh_degree, self._ply.stat().st_size, views
        photos = [file_hash(photo.path) for photo in scene.photos]
        key = fingerprint(__version__, file_hash(self._ply), scene.cameras or views, photos, str(sweep.lpips))
        resolution = next(((camera.width, camera.height) for camera in scene.cameras), None)
        self.facts = SceneFacts(scene.name, *numbers, not scene.cameras, key, scene.dataset, resolution)
        if (own := sweep.folder.cache.row(key)) is None:
            own = Row(scene=scene.name, codec="source", photos=self._scorer.photos, key=key)
            sweep.folder.cache.save(own, self._scorer.picture)
        self.facts = dataclasses.replace(self.facts, photos=own.photos)
        if own.photos and own.photos.psnr < _UNRELATED_DB:
            self.notes.append(
                f"{scene.name}: the source itself scores {own.photos.psnr:.1f} dB against its photos, so the "
                "cameras are probably not its own."
            )
            note(self.notes[-1])
        poses = work / "training-cameras" / "cameras.json" if scene.training_cameras else None
        if poses:
            poses.parent.mkdir()
            save_cameras(poses, scene.training_cameras)
        self._plain = Conditions(self.facts, self._ply, poses, sweep.timeout, sweep.repeats)
        if hints:
            self._hinted = dataclasses.replace(self._plain, ply=scene.as_ply(work / "hinted.ply"))
            self._hinted_key = file_hash(self._hinted.ply)

    @functools.cached_property
    def _scorer(self) -> Scorer:
        return Scorer(self._scene, self._ply, self.facts.views, self._sweep.perceptual, self._work)

    def _extend(self, trials: list[Trial]) -> None:
        """Add qualities to an adaptive codec's sweep until it overlaps the anchor's, for a BD-rate."""
        anchor = [row.psnr for row in self.rows if row.codec == self._sweep.anchor and row.psnr is not None]
        rows = [row for row in self.rows if row.codec == trials[0].codec]
        measured = {t.options["quality"]: r.psnr for t, r in zip(trials, rows, strict=True) if r.psnr}
        while len(measured) >= len(rows) and (quality := next_quality(measured, anchor)) is not None:
            row = dataclasses.replace(self._row(at_quality(trials[0], quality)), extension=True)
            first = self.rows.index(rows[0])
            rows.insert(0 if quality < min(measured) else len(rows), row)
            self.rows.insert(first + rows.index(row), row)
            measured |= {quality: row.psnr} if row.psnr else {}

    def _row(self, trial: Trial) -> Row:
        sweep, name = self._sweep, self._scene.name
        aids = trial.takes_cameras and self._scene.training_cameras, trial.hints and self._hinted_key
        key = fingerprint(self.facts.key, aids, thread_count(), sweep.repeats, trial_key(trial))
        kept, timeout = kept_name(name, trial.codec, trial.setting), trial.timeout or sweep.timeout
        row = sweep.folder.cache.row(key)
        # A failure may have been mended since; a time limit is only worth meeting again if it is longer.
        final = row and (row.status == "ok" or (row.status == "timeout" and row.timeout >= timeout))
        if row and final and not (sweep.keep and row.size and not sweep.folder.holds(kept, key)):
            self.reused += 1
            return dataclasses.replace(row, scene=name, codec=trial.codec)
        work = emptied(self._work / "trial")
        row, picture = measure(trial, self._hinted if trial.hints else self._plain, self._scorer, work)
        row.key, row.timeout = key, timeout
        if sweep.keep and row.size:
            sweep.folder.store(kept, work / "encoded", key)
        sweep.folder.cache.save(row, picture)
        done = f"{format_size(row.size or 0)}, {row.quality():.2f} dB" if row.status == "ok" else row.message
        note(f"{name}, {row.label()}: {done}")
        return row


def _report(out: str, runs: list[_SceneRun], given: list[Row], anchor: str) -> BenchReport:
    scenes = {run.facts.name: run.facts for run in runs}
    for point in given:
        if point.scene in scenes:
            point.set_rates(scenes[point.scene])
    rows = [row for run in runs for row in run.rows] + given
    notes = [text for run in runs for text in run.notes]
    if reused := sum(run.reused for run in runs):
        notes.append(f"Reused {reused} rows of an earlier run; --force measures them again.")
    if failures := sum(row.status in ("failed", "timeout") for row in rows):
        notes.append(f"{failures} of {len(rows)} rows failed or timed out; the report says why.")
    return BenchReport(
        folder=out, scenes=list(scenes.values()), rows=rows, anchor=anchor, machine=_machine(), notes=notes
    )


def _machine() -> dict[str, Any]:
    system = f"{platform.system()} {platform.machine()}"
    return {
        "splatpack": __version__,
        "python": platform.python_version(),
        "system": system,
        "threads": thread_count(),
    }
