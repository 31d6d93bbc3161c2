"""What a sweep measures: a row for each codec and setting on each scene, and their means over scenes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean

from splatpack.jobs.comparison import PhotoScore
from splatpack.runtime.report import Report, format_size

ALL_SCENES = "all scenes"


@dataclass(kw_only=True)
class Row(Report):
    """One codec at one setting on one scene. What could not be measured is None."""

    scene: str
    codec: str
    setting: str = ""
    status: str = "ok"
    """Or "failed", "timeout", or "given" for a point that was measured elsewhere."""
    ending: str = ""
    """How the encoded file's name ends."""
    outside: bool = False
    """Whether another tool made it."""
    size: int | None = None
    ratio: float | None = None
    """The PLY's size over this one."""
    bits_per_splat: float | None = None
    """For each splat of the source, so that pruning counts as a saving."""
    bits: dict[str, float] = field(default_factory=dict)
    """The same by attribute, where the format lets them be told apart."""
    count: int | None = None
    """Splats that came back."""
    psnr: float | None = None
    """Like the next four, against renders of the source."""
    worst_psnr: float | None = None
    worst_view: dict[str, list[float]] | None = None
    ssim: float | None = None
    lpips: float | None = None
    photos: PhotoScore | None = None
    encode_seconds: float | None = None
    decode_seconds: float | None = None
    encode_memory: int | None = None
    decode_memory: int | None = None
    message: str = ""
    """Why it failed, or what the encoder said it left out."""
    key: str = field(default="", repr=False)
    """Names the row's files in the cache."""
    timeout: float = field(default=0.0, repr=False)
    modules: dict[str, str] = field(default_factory=dict, repr=False)
    """The hash of each of the user's own Python files that the codec imported, by path."""
    extension: bool = field(default=False, repr=False)
    """Whether the setting was added for this scene alone, so that the curve reaches the anchor's."""

    def set_rates(self, scene: SceneFacts) -> None:
        """Work out `ratio` and `bits_per_splat` from `size`."""
        if self.size:
            self.ratio, self.bits_per_splat = scene.size / self.size, 8 * self.size / scene.count

    def label(self) -> str:
        return f"{self.codec} {self.setting}".strip()

    def quality(self, metric: str = "psnr") -> float | None:
        """The "psnr", "ssim" or "lpips" that tables and plots show: against photos, if there are any."""
        value = getattr(self.photos or self, metric)
        return None if value is None or math.isnan(value) else value


@dataclass(frozen=True)
class SceneFacts:
    name: str
    count: int
    sh_degree: int
    size: int
    """Bytes of the PLY that every codec was given."""
    views: int
    generated_views: bool
    key: str = field(default="", repr=False)
    dataset: str = ""
    """The benchmark, or other folder of datasets, that it is averaged with."""
    resolution: tuple[int, int] | None = None
    """The width and height of its first test view, if cameras were given."""
    photos: PhotoScore | None = None
    """The source's own score."""

    def summary(self) -> str:
        kind = "test photo" if self.photos else "generated view" if self.generated_views else "test view"
        pixels = " of {}×{}".format(*self.resolution) if self.resolution else ""
        views = f"{self.views} {kind}{'s' * (self.views > 1)}{pixels}"
        return f"{self.count:,} splats, SH degree {self.sh_degree}, {format_size(self.size)} as PLY; {views}"


@dataclass(frozen=True)
class RowGroup:
    """The rows of one scene, or their means over several: what one table or plot shows."""

    name: str
    summary: str
    source: Row
    rows: list[Row]
    left_out: list[str]
    """The codecs and settings that have no row here, each with the reason."""


def scene_group(scene: SceneFacts, rows: Sequence[Row]) -> RowGroup:
    own = [row for row in rows if row.scene == scene.name]
    source = Row(scene=scene.name, codec="source", size=scene.size, count=scene.count, photos=scene.photos)
    failed = [f"{row.label()} ({row.status})" for row in own if row.quality() is None]
    return RowGroup(scene.name, scene.summary(), source, [r for r in own if r.quality() is not None], failed)


def dataset_scenes(datasets: dict[str, str]) -> dict[str, list[str]]:
    """The scenes of each dataset, from the dataset of each scene; then all of them, unless that repeats."""
    members: dict[str, list[str]] = {}
    for scene, dataset in datasets.items():
        if dataset:
            members.setdefault(dataset, []).append(scene)
    every = list(datasets)
    return members if every in members.values() else members | {ALL_SCENES if every[1:] else every[0]: every}


def mean_group(name: str, scenes: Sequence[SceneFacts], rows: Sequence[Row]) -> RowGroup:
    """The mean of each setting that has a result on every scene, and the points given for the dataset."""
    groups = [scene_group(scene, rows) for scene in scenes]
    measured = {(row.scene, row.codec, row.setting): row for group in groups for row in group.rows}
    names = [scene.name for scene in scenes]
    tried = {(r.codec, r.setting): r.label() for r in rows if r.scene in names}
    extensions = {(row.codec, row.setting) for row in rows if row.extension}
    swept = {codec for codec, setting in tried if setting}
    means, left_out = [], []
    for (codec, setting), label in tried.items():
        if not setting and codec in swept:
            continue
        # On a scene without SH, one row with no setting stands for a whole sweep over SH settings.
        found = {n: measured.get((n, codec, setting)) or measured.get((n, codec, "")) for n in names}
        if missing := [scene for scene, row in found.items() if row is None]:
            left_out += [f"{label} (no result on {', '.join(missing)})"] * (
                (codec, setting) not in extensions
            )
        else:
            means.append(replace(_mean_row(name, list(filter(None, found.values()))), setting=setting))
    given = [row for row in rows if row.scene == name and name not in names]
    source = _mean_row(name, [group.source for group in groups])
    summary = scenes[0].summary() if names == [name] else f"mean of {', '.join(names)}"
    return RowGroup(name, summary, source, means + given, left_out)


def _mean_row(name: str, rows: Sequence[Row]) -> Row:
    def mean(values: list[float | None]) -> float | None:
        return None if None in values else fmean(value or 0 for value in values)

    first = rows[0]
    row = Row(scene=name, codec=first.codec, status=first.status, ending=first.ending, outside=first.outside)
    for column in ("size", "count", "ratio", "bits_per_splat", "psnr", "ssim", "lpips"):
        value = mean([getattr(own, column) for own in rows])
        setattr(row, column, round(value) if value is not None and column in ("size", "count") else value)
    if first.photos:
        row.photos = replace(PhotoScore.mean(name, [own.photos for own in rows if own.photos]), views=[])
    return row
