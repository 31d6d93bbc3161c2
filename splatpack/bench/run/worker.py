"""Our codecs and the user's functions, run in a process that is timed and stopped as an outside tool is."""

from __future__ import annotations

import gc
import json
import os
import pickle
import sys
import sysconfig
from pathlib import Path
from typing import Any

import splatpack.api as api
from splatpack.errors import SplatpackError
from splatpack.jobs.reports import ConvertReport
from splatpack.render.camera_files import load_cameras
from splatpack.runtime.progress import Listener, listen
from splatpack.runtime.resources import resources
from splatpack.scene import Splats


class _CompilationWatch(Listener):
    compiled = False

    def note(self, text: str) -> None:
        self.compiled |= text.startswith("Compiling")


def _register(stages: list[Any], formats: list[Any], orders: dict[str, Any]) -> None:
    """What the sweep's process had added, in a script or a notebook, that this one would not know."""
    from splatpack.codec.orders import ORDERS
    from splatpack.codec.registry import register_stage
    from splatpack.formats.registry import register_format

    ORDERS.update(orders)
    for stage in stages:
        register_stage(stage)
    for format in formats:
        register_format(format)


def _call_functions(task: str, input: str, output: str, calls: list[Any], cameras: Path | None) -> None:
    """The task "encode" goes from a scene to bytes, "decode" back, and "function" from scene to scene."""
    value: Any = Path(input).read_bytes() if task == "decode" else api.read(input)
    for function, settings, takes_cameras in calls:
        given = {"cameras": cameras and load_cameras(cameras)} if takes_cameras else {}
        value = pickle.loads(function)(value, **settings, **given)
    wanted: Any = bytes | bytearray | memoryview if task == "encode" else Splats
    if not isinstance(value, wanted):
        rule = "a function returns Splats, and in an (encode, decode) pair the first returns bytes"
        raise SplatpackError(f"error: it returned {type(value).__name__}; {rule}")
    if task == "encode":
        Path(output).write_bytes(value)
    else:
        api.write(output, value)


def _compress(input: str, output: str, **options: Any) -> ConvertReport:
    """As `compress`, but `weights` may be the name of an extra column, which the file then does not keep."""
    if not isinstance(column := options.get("weights"), str):
        return api.compress(input, output, **options)
    scene = api.read(input)
    if column not in scene.extras:
        raise SplatpackError(f"error: the scene has no extra column {column!r} to take its weights from")
    others = {name: values for name, values in scene.extras.items() if name != column}
    options["weights"] = scene.extras[column]
    return api.compress(scene.replace(extras=others), output, **options)


def _user_modules() -> list[str]:
    """The imported files that belong neither to Python, an installed package, nor splatpack."""
    others = tuple(map(os.path.realpath, (sysconfig.get_path("stdlib"), os.path.dirname(api.__file__))))
    files = (getattr(module, "__dict__", {}).get("__file__") for module in list(sys.modules.values()))
    outside = [path for path in files if isinstance(path, str) and "-packages" not in path]
    folders = tuple(folder + os.sep for folder in others)
    return [p for p in map(os.path.realpath, outside) if not p.startswith(folders) and os.path.isfile(p)]


def main(job_file: str, result_file: str) -> None:
    """Run the job that `measuring` pickled, and save what it reports."""
    gc.set_threshold(200_000, 20, 100)  # As the command line does.
    with open(job_file, "rb") as file:
        sys.path[:] = pickle.load(file)
        additions, limits, task, arguments, options = pickle.load(file)
    if any(additions):
        _register(*additions)
    watch, result = _CompilationWatch(), {}
    try:
        with resources(**limits), listen(watch):
            if task in ("compress", "convert"):
                write: Any = _compress if task == "compress" else api.convert
                report = write(*arguments, **options)
                result = {"sections": report.sections, "notes": report.notes}
            else:
                _call_functions(task, *arguments, **options)
    except SplatpackError as error:
        sys.exit(str(error))
    Path(result_file).write_text(
        json.dumps(result | {"compiled": watch.compiled, "modules": _user_modules()})
    )
    gc.freeze()


if __name__ == "__main__":
    main(*sys.argv[1:])
