"""What --memory and --threads may change, and what a format's limits refuse."""

import os
import subprocess
import sys

import pytest

import splatpack
from splatpack.bench.run.processes import run_measured
from splatpack.source import Header, Source
from tests.jobs.small_regions import JOBS, write_input
from tests.support import files_in, random_splats, same_splats

TIGHT, ROOMY = {"memory": "8MB", "threads": 1}, {"memory": "8GB", "threads": 3}


@pytest.mark.parametrize("job", JOBS)
def test_compress_writes_the_same_bytes_within_any_limits(tmp_path, small_regions, job):
    scene, options = write_input(tmp_path, job)
    splatpack.compress(scene, tmp_path / "tight.spk", **options, **TIGHT | {"memory": "1MB"})
    splatpack.compress(scene, tmp_path / "roomy.spk", **options, **ROOMY)
    assert files_in(tmp_path) == ["in.ply", "roomy.spk", "tight.spk"]
    assert len({path.read_bytes() for path in tmp_path.glob("*.spk")}) == 1


@pytest.mark.parametrize(
    "ending", ["ply", "compressed.ply", "splat", "ksplat", "spz", "sog", "glb", "npz", "spk"]
)
def test_convert_writes_the_same_bytes_within_any_limits(tmp_path, ending):
    scene = random_splats(40_000, 0 if ending == "sog" else 1)
    for name, limits in ("tight", TIGHT), ("roomy", ROOMY):
        splatpack.write(tmp_path / f"{name}.{ending}", scene, **limits)
    assert len(files_in(tmp_path)) == 2 and len({path.read_bytes() for path in tmp_path.iterdir()}) == 1


class Unread(Source):
    """A header that promises a great many splats, which nothing should ask for."""

    def __init__(self, count):
        self.header = Header(count, 3)

    def parts(self):
        pytest.fail("the work began")


@pytest.mark.parametrize(
    ("job", "ending", "count"),
    [
        (splatpack.convert, "spz", 2**31),
        (splatpack.convert, "sog", 300_000_000),
        (splatpack.convert, "glb", 30_000_000),
        (splatpack.convert, "ksplat", 100_000_000),
        (splatpack.compress, "spz", 2**40),
        (splatpack.compress, "sog", 2**40),
    ],
)
def test_a_scene_past_a_formats_limit_is_refused_before_the_work(tmp_path, job, ending, count):
    with pytest.raises(splatpack.LimitError):
        job(Unread(count), tmp_path / f"out.{ending}")
    assert files_in(tmp_path) == []


@pytest.mark.skipif(sys.platform != "linux", reason="needs sparse files")
def test_splats_beyond_4_gb_are_reached(tmp_path):
    path, last, count = tmp_path / "large.ply", random_splats(1), 20_000_000
    splatpack.write(path, last)
    header, end, row = path.read_bytes().partition(b"end_header\n")
    with path.open("wb") as file:
        file.write(header.replace(b"vertex 1\n", b"vertex %d\n" % count) + end)
        file.seek(len(row) * (count - 1), os.SEEK_CUR)
        file.write(row)
    with splatpack.open(path, activated="none") as source:
        *_, part = source.parts()
        assert path.stat().st_size > 2**32 and same_splats(part()[-1:], last)
    path.unlink()


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads peak memory as Linux gives it")
def test_a_scene_larger_than_the_limit_stays_within_it(tmp_path):
    splatpack.convert([random_splats(250_000, seed=seed) for seed in range(10)], tmp_path / "in.ply")
    lines = ["compress in.ply a.spk --preset chunked", "decompress a.spk a.ply"]
    lines += [f"convert in.ply b.{ending}" for ending in ("spk", "spz", "compressed.ply", "ksplat", "glb")]
    for line in lines:
        command = [sys.executable, "-m", "splatpack", *line.split(), "--force", "--memory", "500MB"]
        subprocess.run(command, cwd=tmp_path, check=True)  # The compiler's memory is not the job's.
        assert run_measured("job", command, tmp_path, 600, str(tmp_path), []).memory < 500e6, line
