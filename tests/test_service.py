"""What a service needs of a job: one fraction of progress, a way to cancel, and a log."""

import logging
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import pytest

import splatpack
from splatpack.cli import console
from splatpack.cli.main import run
from splatpack.runtime.progress import Listener, listen, stage, task, watched
from tests.support import files_in, random_splats

SCENE = random_splats(140_000, 0)


def work(label, total):
    with task(label, total) as advance:
        for _ in range(total):
            advance(1)


def test_stages_take_their_shares_and_inner_tasks_do_not_count():
    seen = []
    with watched(seen.append):
        with stage("Measuring", 0.25), task("Regions", 2) as advance:
            work("Views", 10)
            assert seen == [0]
            advance(1)
            assert 0.09 < seen[-1] < 0.125
        assert seen[-1] == pytest.approx(0.25, abs=0.01)
        with stage("Searching", 2 / 3, tasks=2):
            for _ in range(6):
                work("Encoding", 5)
            assert 0.7 < seen[-1] < 0.75
    assert seen[-1] == 1 and all(a < b for a, b in pairwise(seen))


def test_each_job_of_a_thread_pool_has_its_own_rising_fraction(tmp_path):
    def job(name):
        seen = []
        splatpack.convert(SCENE, tmp_path / name, progress=seen.append, threads=2)
        return seen

    with ThreadPoolExecutor(3) as pool:
        for seen in pool.map(job, ["a.ply", "a.spk", "a.splat"]):
            assert (seen[0], seen[-1]) == (0, 1) and len(seen) > 4 and all(a < b for a, b in pairwise(seen))


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize(
    "call",
    [
        lambda folder, **options: splatpack.convert(SCENE, folder / "a.spz", **options),
        lambda folder, **options: splatpack.compress(SCENE, folder / "a.spk", preset="half", **options),
        lambda folder, **options: splatpack.compress(SCENE[:3000], folder / "a.spk", memory="1MB", **options),
    ],
)
def test_a_cancelled_job_leaves_nothing_and_does_not_claim_to_be_done(tmp_path, call, threads):
    cancel, seen = threading.Event(), []

    def progress(fraction):
        seen.append(fraction)
        if fraction > 0.1:
            cancel.set()

    with pytest.raises(splatpack.CancelledError):
        call(tmp_path, progress=progress, cancel=cancel, threads=threads)
    assert 0 < seen[-1] < 1 and not files_in(tmp_path)


def test_compress_has_done_little_before_it_measures(tmp_path):
    cancel, seen = threading.Event(), []

    class StopAtMeasuring(Listener):
        def task(self, label, total):
            if label == "Measuring":
                cancel.set()
            return super().task(label, total)

    with listen(StopAtMeasuring()), pytest.raises(splatpack.CancelledError):
        splatpack.compress(SCENE[:3000], tmp_path / "a.spk", progress=seen.append, cancel=cancel)
    assert 0 < seen[-1] < 0.1


def test_stages_go_to_the_log(tmp_path, caplog):
    with caplog.at_level(logging.INFO, "splatpack"):
        splatpack.write(tmp_path / "a.ply", SCENE[:10])
    assert "Writing PLY" in caplog.messages


def test_without_a_terminal_a_long_job_prints_a_line_for_each_stage(tmp_path, monkeypatch, capsys):
    splatpack.write(tmp_path / "a.ply", SCENE)
    monkeypatch.setattr(console, "_QUIET_SECONDS", 0)
    assert run(["convert", str(tmp_path / "a.ply"), str(tmp_path / "a.splat")]) == 0
    stages = re.findall(r"^\[\d+ s, \d+%\] (.*)", capsys.readouterr().err, re.MULTILINE)
    assert stages == ["Quantising", "Writing .splat"]
