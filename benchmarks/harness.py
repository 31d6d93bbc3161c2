"""What a topic module uses to declare its rows.

Every other module here whose name has no leading underscore is a topic. A row is a function from a
`Bench` to a `Race` or a `Figure`, called once for each of its sizes:

    @row("half: encode", floors={LARGE: 5.0, SHORT: 1.5})
    def encode(bench):
        values = bench.splats.sh_rest
        return Race(lambda: to_half(values), {"NumPy": lambda: values.astype(np.float16)})
"""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

import splatpack

SMALL, SHORT, PLUSH, LARGE, HUGE, CAMPSITE = "10k", "200k", "plush", "3M", "30M", "campsite"
"""Sizes. `SHORT` is all that `--short` runs, `HUGE` runs only when asked for, `CAMPSITE` in the matrix."""
COUNTS = {SMALL: 10_000, SHORT: 200_000, LARGE: 3_000_000, HUGE: 30_000_000}

SHARED = Path(os.environ.get("SPLATPACK_SHARED", Path(__file__).resolve().parents[2] / "shared"))
PEERS = Path(os.environ.get("PEERS", Path(tempfile.gettempdir()) / "peers"))
DATA = Path(os.environ.get("SPLATPACK_BENCH_DATA", Path(tempfile.gettempdir()) / "splatpack-benchmarks"))
"""Where the scenes are kept between runs, and where outputs go during one."""
CAPTURE = "scenes/plush/scene.ply"

_GSPLY_FROM_SPZ = "import sys, gsply; gsply.plywrite(sys.argv[2], gsply.read_spz(sys.argv[1]))"
_GAUSSFORGE_FROM_SPZ = """
import sys, gaussforge
result = gaussforge.GaussForge().convert(open(sys.argv[1], "rb").read(), "spz", "ply")
open(sys.argv[2], "wb").write(result["data"])
"""


class Skip(Exception):
    """Raise it, with the reason, from a row that cannot run here."""


@dataclass(frozen=True)
class Command:
    """A contender that is timed as a whole process. `output` is removed before each run, and sized after."""

    arguments: Sequence[Any]
    output: Path | None = None
    self_timed: bool = False
    """Take the seconds from the last line that it prints: for a call inside another environment."""


@dataclass(frozen=True)
class Call:
    """A contender in this process that writes `output`. A bare function does for one that writes nothing."""

    function: Callable[[], Any]
    output: Path | None = None


Contender = Callable[[], Any] | Call | Command


@dataclass(frozen=True)
class Race:
    """Our way and the baselines, timed in the same run. The ratio is against the fastest baseline."""

    ours: Contender
    baselines: Mapping[str, Contender] = field(default_factory=dict)
    """One whose program is not installed is left out, with the reason."""
    items: int | None = None
    """What the throughput counts; by default the scene's splats."""
    unit: str = "splats"
    input: Path | None = None
    """Given for a command, the time of merely moving the bytes is measured too."""
    facts: Callable[[], Mapping[str, Any]] | None = None
    """Called after the timings, for what else belongs beside them, such as a PSNR."""


@dataclass(frozen=True)
class Figure:
    """A number that is not a race, such as a size or a PSNR. `floors` and `ceilings` apply to it."""

    value: float
    unit: str = ""
    facts: Mapping[str, Any] = field(default_factory=dict)
    memory: int | None = None
    """Peak resident bytes, where the number comes from running a process."""


@dataclass(frozen=True)
class Row:
    name: str
    setup: Callable[[Bench], Race | Figure]
    sizes: Sequence[str]
    floors: Mapping[str, float]
    ceilings: Mapping[str, float]
    memory: Mapping[str, float]


ROWS: list[Row] = []


def row(
    name: str,
    sizes: Sequence[str] = (SMALL, LARGE),
    floors: Mapping[str, float] | None = None,
    ceilings: Mapping[str, float] | None = None,
    memory: Mapping[str, float] | None = None,
) -> Callable[[Callable[[Bench], Race | Figure]], Callable[[Bench], Race | Figure]]:
    """Declare a row. `--check` holds it, by size, to a least ratio, most seconds, and most peak bytes.

    A size that one of those names is run too, so a floor for `SHORT` puts a row into the short form.
    """
    limits = floors or {}, ceilings or {}, memory or {}

    def declare(setup: Callable[[Bench], Race | Figure]) -> Callable[[Bench], Race | Figure]:
        every_size = list(dict.fromkeys([*sizes, *(size for limit in limits for size in limit)]))
        ROWS.append(Row(name, setup, every_size, *limits))
        return setup

    return declare


@dataclass(frozen=True)
class Bench:
    """The scene of one size, and ways to run things on it."""

    size: str
    folder: Path
    """Empty at the start of each row, and removed after it."""

    @property
    def ply(self) -> Path:
        """A capture by name. A count is tiles of plush where that is present, and else the demo scene."""
        return scene_file(self.size)

    @property
    def splats(self) -> splatpack.Splats:
        return loaded_scene(self.size)

    @property
    def count(self) -> int:
        return COUNTS.get(self.size) or splatpack.info(self.ply).count

    def converted(self, name: str, **options: Any) -> Path:
        """The scene in another format, written by splatpack into `folder`."""
        splatpack.convert(self.ply, self.folder / name, **options)
        return self.folder / name

    def compressed(self) -> Path:
        """The scene's default `.spk`, to time decoders on. It is kept between runs, being slow to make."""
        if not (path := DATA / f"{self.size}.spk").exists():
            splatpack.compress(self.ply, path)
        return path

    def shared(self, name: str) -> Path:
        return shared(name)

    def cli(self, *arguments: Any, output: Path | None = None) -> Command:
        """A `splatpack` command line. Name its output among the arguments too."""
        return Command([sys.executable, "-m", "splatpack", *arguments], output)

    def splat_transform(self, *arguments: Any, output: Path | None = None) -> Command:
        script = (PEERS / "js/node_modules/.bin/splat-transform").resolve()
        return Command([PEERS / "node/bin/node", script, "-q", "-w", "-g", "cpu", *arguments], output)

    def peer_python(
        self, code: str, *arguments: Any, output: Path | None = None, self_timed: bool = False
    ) -> Command:
        """Python source, run where gsply, GaussForge and faiss are installed."""
        return Command([PEERS / "venv/bin/python", "-c", code, *arguments], output, self_timed)

    def peer_read(self, function: str, path: Path) -> Command:
        """The best time of `gsply.FUNCTION(path)`, taken inside its own process."""
        timing = f"min(timeit.repeat(lambda: gsply.{function}(sys.argv[1]), number=1, repeat=4))"
        return self.peer_python(f"import sys, timeit, gsply; print({timing})", path, self_timed=True)

    def spz_decoders(self, ply: Path) -> dict[str, Command]:
        """The peers, each taking the scene from SPZ to `ply`."""
        spz = self.converted("a.spz")
        return {
            "gsply from SPZ": self.peer_python(_GSPLY_FROM_SPZ, spz, ply, output=ply),
            "GaussForge from SPZ": self.peer_python(_GAUSSFORGE_FROM_SPZ, spz, ply, output=ply),
            "splat-transform from SPZ": self.splat_transform(spz, ply, output=ply),
        }


def shared(name: str) -> Path:
    if not (SHARED / name).exists():
        raise Skip(f"needs {name} under $SPLATPACK_SHARED")
    return SHARED / name


def survey(name: str) -> Path:
    """The PLY that stands for a large capture's source: its published SOG with the rounding undone."""
    if not (path := DATA / f"{name}.ply").exists():
        subprocess.run(
            [sys.executable, shared("tools/undo_sog.py"), shared(f"scenes/{name}"), path], check=True
        )
    return path


def scene_file(size: str) -> Path:
    if size == PLUSH:
        return shared(CAPTURE)
    if size == CAMPSITE:
        return survey(size)
    tiler = SHARED / "tools/tile_scene.py"
    tiled = tiler.exists() and (SHARED / CAPTURE).exists()
    path = DATA / f"{'tiled' if tiled else 'demo'}-{size}.ply"
    if not path.exists():
        unfinished = path.with_suffix(f".{os.getpid()}.ply")
        if tiled:
            subprocess.run(
                [sys.executable, tiler, SHARED / CAPTURE, unfinished, str(COUNTS[size])], check=True
            )
        elif size == HUGE:
            raise Skip("the 30M scene is tiled from a capture under $SPLATPACK_SHARED")
        else:
            splatpack.write(unfinished, splatpack.demo_scene(COUNTS[size]))
        unfinished.replace(path)
    return path


@cache
def loaded_scene(size: str) -> splatpack.Splats:
    return splatpack.read(scene_file(size))
