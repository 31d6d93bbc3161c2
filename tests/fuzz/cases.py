"""One case: a seed's files with one change, what splatpack is asked to do with them, and what must hold."""

import json
import random
import shutil
import traceback
import warnings
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np

import splatpack
from splatpack.bench.plan.config import read_config
from splatpack.errors import OutputError, SplatpackError
from tests.fuzz.layers import index_first, mutator_of
from tests.fuzz.mutations import mutate_bytes
from tests.fuzz.odd_scenes import odd_scene, run_onward
from tests.fuzz.seeds import CAMERA_ENTRIES, ENTRIES, SCENE_ENTRIES
from tests.support import random_splats

ODD_SCENES = "odd-scenes"
"""Stands in for a seed's name."""

_PACKAGE = Path(splatpack.__file__).parent
_CAMERA = splatpack.Camera.look_at((0, 0, -3), (0, 0, 0))


class Seed:
    def __init__(self, folder):
        self.entry = next(path for pattern in ENTRIES for path in sorted(folder.glob(pattern))).name
        paths = sorted(path for path in folder.rglob("*") if path.is_file())
        self.files = {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}
        self.mutators = {name: mutator_of(data) for name, data in self.files.items()}
        if self.entry.endswith(".spk"):
            with splatpack.open(folder / self.entry) as source:
                self.rows = {row for n in range(len(source.index)) for row in _rows(source.read_block(n))}


class Case:
    """Case 0 is the seed as it is. `onward` is the share of readable files that go on to another command."""

    def __init__(self, seed, number, folder, onward):
        self.seed, self.number, self.onward = seed, number, onward
        self.rng = random.Random(f"{seed and seed.entry} {number}")
        self.inputs, self.outputs = folder / "in", folder / "out"
        self.accepted = False

    def run(self):
        """None, or the kind of the fault and a description of it."""
        for folder in (self.inputs, self.outputs):
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
        with warnings.catch_warnings(), splatpack.resources(threads=1, memory="1GB"):
            warned = []
            warnings.simplefilter("always")
            warnings.showwarning = lambda text, *_: warned.append((text, traceback.extract_stack()))
            try:
                self._prepare()()
                assert self.number or self.accepted or not self.seed, "the seed itself was refused"
            except Exception as error:
                return _describe(error, traceback.extract_tb(error.__traceback__))
        return _describe(*warned[0]) if warned else None

    def _prepare(self):
        seed, rng = self.seed, self.rng
        if seed is None:
            splatpack.write(path := self.inputs / "scene.spk", odd_scene(rng))
            return partial(self._go_onward, path)
        files, path = dict(seed.files), self.inputs / seed.entry
        [name] = rng.choices(list(files), index_first(files))
        damaged = name.endswith(".spk") and self.number % 4 == 1
        if self.number:
            files[name] = mutate_bytes(files[name], rng) if damaged else seed.mutators[name](rng)
        for name, data in files.items():
            (self.inputs / name).parent.mkdir(exist_ok=True)
            (self.inputs / name).write_bytes(data)
        if damaged and files != seed.files:
            return partial(self._check_damage, path)
        if any(map(path.match, SCENE_ENTRIES)):
            return partial(self._check_scene, path)
        return partial(
            self._check_cameras if any(map(path.match, CAMERA_ENTRIES)) else self._check_toml, path
        )

    @contextmanager
    def _may_refuse(self):
        """A refusal names a file, hides no kernel's fault, and leaves no output."""
        try:
            yield
        except SplatpackError as error:
            for cause in _causes(error):
                if isinstance(cause, MemoryError | OutputError) or str(cause) == "index is out of bounds":
                    raise cause from None
            assert str(self.inputs.parent) in str(error), f"no file is named in: {error}"
            assert not any(self.outputs.iterdir()), "a refusal left output behind"

    def _check_scene(self, path):
        with self._may_refuse():
            if self.number % 4 == 3:
                report = splatpack.info(path, stats=True)
                json.dumps([report.to_json(), str(report)], allow_nan=False)
            elif self.number % 4 == 2 and path.suffix == ".spk":
                self._read_in_part(path)
            else:
                report = splatpack.convert(path, self.outputs / "out.ply")
                with splatpack.open(self.outputs / "out.ply", activated="none") as written:
                    assert written.header.count == report.count, "the output is not whole"
                (self.outputs / "out.ply").unlink()
            self.accepted = True
        if self.accepted and self.rng.random() < self.onward:
            self._go_onward(path)

    def _read_in_part(self, path):
        if self.rng.random() < 0.5:
            str(splatpack.verify(path))
            splatpack.read(path, partial=True, box=self.rng.choice([None, (-1, -1, -1, 0, 1, 1)]))
        else:
            with splatpack.Hierarchy(path) as tree:
                tree.read(self.rng.choice([tree.cut(_CAMERA, budget=9), *tree.levels]))

    def _go_onward(self, path):
        written = None
        with self._may_refuse():
            written = run_onward(path, self.outputs, self.rng)
            self.accepted = True
        if written:
            is_table = written.name in ("out.ply", "out.csv")
            splatpack.read(written, **({"activated": "none"} if is_table else {}))

    def _check_damage(self, path):
        """A `.spk` whose checksums were not repaired gives an error, or with `partial` only true splats."""
        with self._may_refuse():
            splatpack.read(path)
            raise AssertionError("a damaged .spk was decoded")
        with self._may_refuse():
            assert not splatpack.verify(path).ok, "a damaged .spk was verified"
        with self._may_refuse(), splatpack.open(path, partial=True) as source:
            assert set(_rows(source.read())) <= self.seed.rows, "a damaged .spk gave a false splat"
            assert source.header.notes, "a damaged .spk was salvaged without a word"

    def _check_cameras(self, path):
        with self._may_refuse():
            camera = splatpack.load_cameras(path)[0]
            self.accepted = True
            if camera.width * camera.height <= 1 << 16 and self.rng.random() < 10 * self.onward:
                splatpack.draw(random_splats(20, 1), self.outputs / "out.png", cameras=camera)

    def _check_toml(self, path):
        with self._may_refuse():
            read_config(path)
            self.accepted = True


def _rows(scene):
    table = np.hstack([array.reshape(len(scene), array[:1].size) for array in scene.arrays])
    return [row.tobytes() for row in table]


def _causes(error):
    while error is not None:
        yield error
        error = error.__cause__ or error.__context__


def _describe(error, stack):
    """Faults of one type at one line of splatpack are one kind."""
    ours = [frame for frame in stack if Path(frame.filename).is_relative_to(_PACKAGE)]
    frame = (ours or stack)[-1]
    kind = f"{type(error).__name__} at {Path(frame.filename).name}:{frame.lineno}"
    places = " < ".join(f"{Path(frame.filename).name}:{frame.lineno}" for frame in ours[:-7:-1])
    return kind + ("" if ours else f" ({str(error)[:50]})"), f"{ascii(str(error))[:300]}\n    {places}"
