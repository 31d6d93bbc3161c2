"""Scenes and outside data that tests share."""

import io
import os
import re
import tempfile
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from splatpack import demo_cameras
from splatpack.cli.main import run
from splatpack.optimize.tuning import TUNING
from splatpack.render.renderer import Renderer
from splatpack.scene import SH_COEFFICIENTS, Splats

SHARED = Path(os.environ.get("SPLATPACK_SHARED", Path(__file__).resolve().parents[2] / "shared"))
PEERS = Path(os.environ.get("PEERS", Path(tempfile.gettempdir()) / "peers"))


def shared(name):
    """The path of a real sample or scene; skips the test when it is absent."""
    if not (SHARED / name).exists():
        pytest.skip(f"needs {name} under $SPLATPACK_SHARED")
    return SHARED / name


FEW_VIEWS = {"likely_views": 20, "held_out_views": 12}
# Views of the demo scene: those that a fit is given, and others to judge it on.
CAMERAS = demo_cameras(12, (128, 96))
UNSEEN = demo_cameras(5, (128, 96), seed=7)


def tune(monkeypatch, **values):
    """Change constants of the frozen `TUNING` for one test."""
    for name, value in values.items():
        assert name in vars(TUNING)
        monkeypatch.setitem(vars(TUNING), name, value)


def random_splats(count, sh_degree=3, seed=0):
    """Plausible values with no structure, in a cube of side 2."""
    rng = np.random.default_rng(seed)
    return Splats(
        positions=rng.uniform(-1, 1, (count, 3)),
        log_scales=rng.normal(-4, 0.6, (count, 3)),
        rotations=rng.normal(size=(count, 4)),
        opacities=rng.normal(0.5, 2, count),
        sh_dc=rng.uniform(-1.6, 1.6, (count, 3)),
        sh_rest=rng.normal(0, 0.08, (count, 3, SH_COEFFICIENTS[sh_degree])),
    )


def is_progress(line):
    """Whether a line of stderr is there only because the run was slow."""
    return bool(re.match(r"Compiling|\[\d+ s", line))


def run_cli(*arguments):
    """Run a command line in this process. Gives its exit status, stdout and stderr."""
    out, err = io.StringIO(), io.StringIO()
    with redirect_stdout(out), redirect_stderr(err):
        status = run([str(argument) for argument in arguments])
    lines = err.getvalue().splitlines(keepends=True)
    return status, out.getvalue(), "".join(line for line in lines if not is_progress(line))


def same_splats(first, second):
    """Whether two scenes hold the same bits in the same rows."""
    return all(a.tobytes() == b.tobytes() for a, b in zip(first.arrays, second.arrays, strict=True))


def axes_of(rotations):
    """SciPy's matrices for quaternions in the order w, x, y, z."""
    return Rotation.from_quat(np.roll(rotations, -1, axis=1)).as_matrix()


def covariances(log_scales, rotations):
    axes = axes_of(rotations) * np.exp(log_scales)[:, None]
    return axes @ axes.transpose(0, 2, 1)


def covariances_of(scene):
    return covariances(scene.log_scales, scene.rotations)


def rendered_psnr(first, second, cameras):
    """Of two scenes, pooled over the views. It is 200 dB for equal pictures."""
    renderers = Renderer(first), Renderer(second)
    pairs = ([renderer.render(camera) for renderer in renderers] for camera in cameras)
    return -10 * np.log10(np.mean([np.mean((a - b) ** 2) for a, b in pairs]) + 1e-20)


def files_in(folder):
    """The paths of everything below a folder, hidden files included."""
    return sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*"))


def contents(folder):
    """The bytes of every file below a folder, by its path there."""
    return {name: (folder / name).read_bytes() for name in files_in(folder) if (folder / name).is_file()}
