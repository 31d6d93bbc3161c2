"""OpenUSD's `ParticleField3DGaussianSplat`, in `.usdz`, `.usdc`, `.usda` and `.usd` files.

The USD library trusts its input: it follows any path, and a damaged file can crash it. So a process of its
own reads the stage and leaves the scene in scratch space as an NPZ, which is then read as usual.
"""

from __future__ import annotations

import json
import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from splatpack.errors import OptionError
from splatpack.formats.base import FileSource, WriteReport
from splatpack.formats.npz.format import NpzSource
from splatpack.formats.usd.layers import LayerFolder
from splatpack.kernels.sh_rotation import axes_matrix
from splatpack.runtime.inputs import InputFile
from splatpack.runtime.outputs import Output
from splatpack.runtime.scratch import scratch_folder
from splatpack.source import Fill, FillSource, Source

_MAX_DEPTH = 12
_BASE_SECONDS, _BYTES_PER_SECOND = 120, 100_000
"""The time that a stage may take. A few layers that refer to each other can compose billions of prims."""


def open_source(file: InputFile, *, axes: str | None = None) -> Source:
    """`axes`, such as "RDF", says what the stage holds, whatever its `upAxis`. The scene is turned to RDF."""
    _require_usd(file.name)
    axes_matrix(axes or "RDF", "RDF")
    return _UsdSource(file, axes)


def write(source: Source, output: Output) -> WriteReport:
    """Write one upright prim of floats: as text for `.usda`, packaged for `.usdz`, and otherwise binary."""
    _require_usd(output.name)
    from splatpack.formats.usd.writer import write_stage

    return write_stage(source, output)


def _require_usd(name: str) -> None:
    if find_spec("pxr") is None:
        raise OptionError(f"{name}: USD needs splatpack's usd extra: `pip install usd-core`")


class _UsdSource(FileSource, FillSource):
    def __init__(self, file: InputFile, axes: str | None) -> None:
        super().__init__(file)
        with ExitStack() as stack:
            folder = Path(stack.enter_context(TemporaryDirectory(prefix=".usd-", dir=scratch_folder())))
            layers, scene = LayerFolder(file, folder / "layers"), folder / "scene.npz"
            # Each reply names further layers that the stage needs, until it has them all.
            for _ in range(_MAX_DEPTH):
                if "needs" not in (reply := self._read_stage(layers, scene, axes)):
                    break
                for name in reply["needs"]:
                    layers.add(name)
            else:
                raise file.error(f"nests its layers {_MAX_DEPTH} deep; flatten it with usdcat")
            if "error" in reply:
                raise file.error(reply["error"])
            self._scene = NpzSource(InputFile(scene), "none")
            stack.callback(self._scene.close)
            self._scratch = stack.pop_all()
        details, notes = reply["details"], tuple(reply["notes"])
        self.header = replace(self._scene.header, format="usd", details=details, notes=notes)

    def _read_stage(self, layers: LayerFolder, scene: Path, axes: str | None) -> dict[str, Any]:
        command = [sys.executable, "-P", "-m", "splatpack.formats.usd.stage"]
        request = json.dumps([str(layers.folder), layers.root, str(scene), axes])
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
        seconds = _BASE_SECONDS + layers.size // _BYTES_PER_SECOND
        try:
            done = subprocess.run(
                command, input=request.encode(), capture_output=True, timeout=seconds, env=environment
            )
        except subprocess.TimeoutExpired:
            raise self.file.error(f"is a stage that USD could not read in {seconds:,} seconds") from None
        if done.returncode:
            raise self.file.error("is damaged or too large: the USD library crashed while reading it")
        return json.loads(done.stdout.splitlines()[-1])

    def fills(self) -> Iterator[tuple[int, Fill]]:
        return self._scene.fills()

    def close(self) -> None:
        self._scratch.close()
        super().close()
