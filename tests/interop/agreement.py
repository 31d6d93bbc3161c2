"""Comparing two scenes attribute by attribute, in units that mean something to a viewer."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.spatial import KDTree
from scipy.special import expit

from splatpack.scene import SH_C0


@dataclass(frozen=True)
class Tolerance:
    """The largest difference allowed. The defaults leave room for float32 rounding only."""

    position: float = 2e-6
    """In scene units, plus as much again for each unit from the origin."""
    log_scale: float = 1e-5
    degrees: float = 0.01
    alpha: float = 1e-5
    colour: float = 1e-5
    sh: float = 1e-5

    def but(self, **changes):
        return replace(self, **changes)

    def __add__(self, other):
        return Tolerance(**{name: value + vars(other)[name] for name, value in vars(self).items()})


EXACT = Tolerance()
SPARK = Tolerance(log_scale=0.008, degrees=0.6, alpha=0.001, colour=0.002, sh=0.005)
"""Spark keeps what it decodes as half floats, 32-bit rotations and SH with 8-bit mantissas."""


def matched(scene, reference):
    """`scene` in the row order of `reference`, which it must match one to one by position."""
    assert len(scene) == len(reference)
    rows = KDTree(scene.positions).query(reference.positions)[1]
    assert len(np.unique(rows)) == len(rows), "the positions do not pair up"
    return scene[rows]


def differences(a, b):
    """The largest difference between rows of the same number, for each field of `Tolerance`."""
    assert (len(a), a.sh_degree) == (len(b), b.sh_degree)
    first, second = _units(a.rotations), _units(b.rotations)
    chords = np.minimum(*(np.linalg.norm(first + sign * second, axis=1) for sign in (1, -1)))
    gaps = {
        "position": (a.positions - b.positions.astype(float)) / (1 + np.abs(b.positions)),
        # Formats and tools differ in the number that stands for no thickness.
        "log_scale": a.log_scales.clip(-20) - b.log_scales.clip(-20),
        "degrees": np.degrees(4 * np.arcsin(chords / 2)),
        "alpha": expit(a.opacities) - expit(b.opacities),
        "colour": SH_C0 * (a.sh_dc - b.sh_dc),
        "sh": a.sh_rest - b.sh_rest,
    }
    return {name: float(np.abs(gap).max(initial=0)) for name, gap in gaps.items()}


def assert_same(a, b, tolerance=EXACT):
    """Row for row. Pass one scene through `matched` where the order may differ."""
    found = differences(a, b)
    too_far = {name: gap for name, gap in found.items() if not gap <= vars(tolerance)[name]}
    assert not too_far, f"{too_far} exceed {tolerance}"


def _units(rotations):
    rotations = np.where(rotations.any(axis=1, keepdims=True), rotations, [1.0, 0, 0, 0])
    return rotations / np.linalg.norm(rotations, axis=1, keepdims=True)
