"""Outside implementations, in one Node process that is started on first use and shared by all tests.

`uv run pytest tests/interop` runs the suite. It needs Node and `npm ci` in this folder, or $PEERS.
Every function here skips the test when they are absent, so any test module may use them.
"""

import atexit
import functools
import json
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pytest
from plyfile import PlyData

from splatpack.scene import SH_C0, Splats
from tests.support import PEERS

_HERE = Path(__file__).parent


@functools.cache
def _node():
    program = shutil.which("node", path=os.pathsep.join([str(PEERS / "node/bin"), os.environ["PATH"]]))
    modules = [path for path in (_HERE / "node_modules", PEERS / "js/node_modules") if path.is_dir()]
    if not program or not modules:
        pytest.skip("needs Node and the peers: run `npm ci` in tests/interop, or set $PEERS")
    command = [program, _HERE / "peers.mjs", modules[0]]
    process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
    atexit.register(process.communicate)
    return process


def _ask(job, **request):
    process = _node()
    print(json.dumps({"job": job, **request}, default=str), file=process.stdin, flush=True)
    if not (line := process.stdout.readline()):
        _node.cache_clear()
        pytest.fail(f"Node ended during {job}")
    reply = json.loads(line)
    assert "error" not in reply, reply["error"]
    return reply.get("result")


def transform(source, target, level=0, **options):
    """Convert with splat-transform, under its library's `options`. A list of sources gives levels."""
    sources = source if isinstance(source, list) else [source]
    _ask("transform", sources=sources, target=target, level=level, options=options)
    return target


def read_with_transform(path, level=0):
    """What splat-transform makes of a file, or of one level of a streamed SOG. `meta` is not read."""
    with tempfile.TemporaryDirectory() as folder:
        return read_with_plyfile(transform(path, Path(folder) / "scene.ply", level, plyLogitOpacity=True))


def read_with_plyfile(path):
    rows = PlyData.read(path)["vertex"].data.copy()

    def columns(prefix):
        names = [f"{prefix}{n}" for n in range(sum(name.startswith(prefix) for name in rows.dtype.names))]
        return np.array([rows[name] for name in names]).reshape(len(names), len(rows)).T

    scales, sh = columns("scale_"), columns("f_rest_")
    return Splats(
        positions=np.column_stack([rows[axis] for axis in "xyz"]),
        log_scales=np.pad(scales, [(0, 0), (0, 3 - scales.shape[1])], constant_values=-np.inf),
        rotations=columns("rot_"),
        opacities=rows["opacity"],
        sh_dc=columns("f_dc_"),
        sh_rest=sh.reshape(len(rows), 3, sh.shape[1] // 3),
    )


def read_with_gaussian_splats_3d(path):
    """What GaussianSplats3D hands its renderer for a .ksplat or a .splat."""
    return _read_in_viewer("gaussianSplats3DRead", path)


def write_with_gaussian_splats_3d(ply, target, level, degree=2, section_size=0):
    _ask(
        "gaussianSplats3DWrite",
        source=ply,
        target=target,
        level=level,
        degree=degree,
        sectionSize=section_size,
    )
    return target


def read_with_spark(path):
    """What Spark hands its renderer, in its finer form: within `agreement.SPARK` of what it decoded."""
    return _read_in_viewer("sparkRead", path)


def write_with_spark(source, target, version):
    _ask("sparkWrite", source=source, target=target, version=version)
    return target


def _read_in_viewer(job, path):
    with tempfile.TemporaryDirectory() as folder:
        count = _ask(job, source=path, target=Path(folder) / "rows")
        rows = np.fromfile(Path(folder) / "rows", np.float32).reshape(count, -1)
    positions, lengths, rotations, alpha, colours, sh = np.split(rows, [3, 6, 10, 11, 14], axis=1)
    with np.errstate(divide="ignore"):
        return Splats(
            positions=positions,
            log_scales=np.log(lengths),
            rotations=rotations,
            opacities=(np.log(alpha) - np.log1p(-alpha))[:, 0],
            sh_dc=(colours - 0.5) / SH_C0,
            sh_rest=sh.reshape(count, sh.shape[1] // 3, 3).transpose(0, 2, 1),
        )
