"""What a lossy writer drops, clips and leaves out, counted on any thread and told in the same words."""

from __future__ import annotations

import threading
from collections import Counter
from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np

from splatpack.edit.filters import usable_rows
from splatpack.errors import LimitError
from splatpack.scene import SH_COEFFICIENTS, Metadata, Splats, is_passive
from splatpack.source import Source

_MODES = {"antialiased": "the antialiasing flag", "2dgs": "the 2DGS flag (discs stay flat)"}


class Shifts(NamedTuple):
    """How many splats a format's rounding moves by more than their size, and the largest such ratio."""

    splats: int = 0
    worst: float = 0.0

    @classmethod
    def of(cls, positions: np.ndarray, decoded: np.ndarray, sizes: np.ndarray) -> Shifts:
        """For (n, 3) positions before and after, of splats with these `log_sizes`."""
        x, y, z = (decoded.astype(np.float64) - positions).T
        ratios = np.sqrt(x * x + y * y + z * z) * np.exp(-sizes.clip(-30, 80))
        return cls(int(np.count_nonzero(ratios > 1)), float(ratios.max(initial=0)))

    def can_show(self, count: int) -> bool:
        """In a scene of `count` splats. Every capture has a few specks that move a little, to no effect."""
        return self.splats >= 16 and (self.worst >= 4 or 1000 * self.splats >= count)


def position_tolerance(log_scales: np.ndarray) -> float:
    """The largest position step that keeps a scene's detail: a quarter of the typical splat's width."""
    sample = log_scales[:: max(1, len(log_scales) // 1024)]
    widths = np.sort(sample, axis=1)[:, 1]
    widths = np.sort(widths[np.isfinite(widths)])
    return float(np.exp(min(float(widths[len(widths) // 2]), 80))) / 4 if len(widths) else np.inf


def dropped_notes(count: int) -> list[str]:
    """The sentence for `count` splats that cannot be drawn, if there are any."""
    return [f"Dropped {count:,} splat{'s' * (count > 1)} with NaN or infinite values."] if count else []


def clipped_notes(counts: Mapping[str, int]) -> list[str]:
    """A sentence for each kind of value that was clipped, as `Losses.clip` names them."""
    return [f"Clipped {count:,} {what}." for what, count in sorted(counts.items())]


class Losses:
    """The ledger of one write. Pass every block through `clean`, and give `notes()` to the report.

    `label` names the format in messages. `max_degree` and `modes` say what it holds, and `keeps` which of
    "extras", "comments", "crs", "axes" and "origin" it records.
    """

    def __init__(
        self,
        source: Source,
        label: str,
        *,
        max_degree: int = 4,
        modes: Collection[str] = (),
        keeps: Collection[str] = (),
    ) -> None:
        self._name, self._header, self._label = source.name, source.header, label
        self._modes, self._keeps = modes, keeps
        self._lock = threading.Lock()
        self._clipped: Counter[str] = Counter()
        self._shifts = Shifts()
        self.sh_degree = min(source.header.sh_degree, max_degree)
        """The degree of cleaned blocks."""
        self.dropped = 0
        self.blurred_at = 0.0
        """How far out the scene lies, if adding its origin rounds positions enough to limit its PSNR."""
        self.reach = 0.0
        """The largest size of a coordinate in the cleaned blocks so far."""

    def clean(self, block: Splats) -> Splats:
        """The block as the format can take it: only usable rows, and no more SH bands than it holds.

        Unless the format keeps them, `filter_3D` is fused and the origin is added to the positions.
        Raises `LimitError` where that would cost detail.
        """
        if "extras" not in self._keeps:
            block = block.fuse_filter()
        keep = usable_rows(block)
        if block.sh_degree > self.sh_degree:
            block = block.replace(sh_rest=block.sh_rest[:, :, : SH_COEFFICIENTS[self.sh_degree]])
        if not keep.all():
            block = block[keep]
        if "origin" not in self._keeps and any(self._header.meta.origin) and len(block):
            exact = block.positions + np.array(self._header.meta.origin)
            with np.errstate(over="ignore"):
                block = block.replace(positions=exact)
            error = np.median(np.abs(block.positions - exact).max(axis=1))
            if 16 * error > (tolerance := position_tolerance(block.log_scales)):
                self.blurred_at = float(np.median(np.abs(exact).max(axis=1)))
                if 2 * error > tolerance:
                    raise self.too_far(self.blurred_at)
        reach = float(np.abs(block.positions).max(initial=0))
        with self._lock:
            self.dropped += len(keep) - len(block)
            self.reach = max(self.reach, reach)
        return block

    def too_far(self, distance: float) -> LimitError:
        """The refusal of a scene whose detail the format cannot hold at this distance from the origin."""
        return LimitError(
            f"{self._name}: the scene lies {distance:,.0f} units from the origin, where {self._label} would "
            "lose its detail; move it with --recentre, or write .spk or PLY"
        )

    def clip(self, what: str, count: int | np.integer) -> None:
        """Count values clipped to the format's range. `what` reads like "colour values to 0..1"."""
        if count:
            with self._lock:
                self._clipped[what] += int(count)

    def shift(self, shifts: Shifts) -> None:
        """Count splats that the format's position steps move by more than their size."""
        with self._lock:
            self._shifts = Shifts(self._shifts.splats + shifts.splats, max(self._shifts.worst, shifts.worst))

    def add(self, part: Losses) -> None:
        """Count what was clipped and shifted in a part that had a ledger of its own."""
        for what, count in part._clipped.items():
            self.clip(what, count)
        self.shift(part._shifts)

    def notes(self) -> list[str]:
        """One sentence for each loss so far."""
        header, meta = self._header, self._header.meta
        notes = dropped_notes(self.dropped) + clipped_notes(self._clipped)
        if self._shifts.can_show(header.count):
            notes.append(
                f"{self._label} has steps that move about {self._shifts.splats:,} splats by more than their "
                f"size, up to {self._shifts.worst:,.1f} times; .spk or plain PLY keeps them in place."
            )
        extras = [] if "extras" in self._keeps else [name for name in header.extras if not is_passive(name)]
        if "filter_3D" in extras:
            extras.remove("filter_3D")
            notes.append("Fused Mip-Splatting's filter_3D into the scales and opacities.")
        # The formats with room for a CRS are those with room for any metadata of ours.
        own_filter = meta.screen_filter != Metadata(meta.mode).screen_filter
        left_out = {
            f"SH bands above degree {self.sh_degree}": header.sh_degree > self.sh_degree,
            _MODES.get(meta.mode, ""): meta.mode in _MODES and meta.mode not in self._modes,
            f"the extra columns ({', '.join(extras)})": extras,
            "the comments": meta.comments and "comments" not in self._keeps,
            f"the screen filter of {meta.screen_filter:g} px²": own_filter and "crs" not in self._keeps,
            "the CRS": meta.crs and "crs" not in self._keeps,
            f"the axes tag ({meta.axes})": meta.axes not in (None, "RDF") and "axes" not in self._keeps,
        }
        if missing := [what for what, lost in left_out.items() if lost]:
            notes.append(f"{self._label} leaves out {'; '.join(missing)}.")
        if "origin" in self._keeps and any(meta.origin):
            notes.append(f"Positions are stored relative to {meta.origin}, which the file records.")
        return notes
