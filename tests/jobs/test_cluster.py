"""Jobs on a real Dask cluster, on the loopback interface."""

import os
import signal
import socket
import threading
from importlib import import_module

import psutil
import pytest

import splatpack
from splatpack.engine import cluster as cluster_module
from splatpack.optimize.tuning import TUNING, Tuning
from tests.jobs.small_regions import JOBS, write_input
from tests.support import files_in, random_splats, run_cli

distributed = pytest.importorskip("distributed", reason="needs splatpack[dask]")
LOOPBACK = {
    "host": "127.0.0.1",
    "dashboard_address": "127.0.0.1:0",
    "worker_dashboard_address": "127.0.0.1:0",
}


@pytest.fixture(scope="module")
def client():
    settings = {"n_workers": 2, "threads_per_worker": 1, "scheduler_kwargs": {"dashboard": False}}
    with (
        distributed.LocalCluster(**LOOPBACK, **settings) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture
def tuned_workers(client, small_regions):
    def tune(values):
        client.run(lambda: vars(import_module("splatpack.optimize.tuning").TUNING).update(values))

    tune(vars(TUNING))
    yield
    tune(vars(Tuning()))


def tasks_run(client):
    return sum(client.run(lambda dask_worker: dask_worker.state.executed_count).values())


@pytest.mark.parametrize("job", JOBS)
def test_the_output_is_that_of_one_machine(tmp_path, client, tuned_workers, job):
    scene, options = write_input(tmp_path, job)
    alone, before = splatpack.compress(scene, tmp_path / "alone.spk", **options), tasks_run(client)
    shared = splatpack.compress(scene, tmp_path / "shared.spk", scheduler=client, **options)
    assert (tmp_path / "shared.spk").read_bytes() == (tmp_path / "alone.spk").read_bytes()
    assert tasks_run(client) >= before + 5 and shared.psnr == alone.psnr
    assert files_in(tmp_path) == ["alone.spk", "in.ply", "shared.spk"]


@pytest.mark.parametrize(
    "line",
    [
        "compress in.spk {}.spk --preset half --rotate 0,90,0",
        "compress in.spk {}.spk --preset chunked --min-opacity 0.5",
        "compress in.spk {}.spk --preset chunked --lod",
        "decimate in.spk {}.ply --keep 90% --views 0",
        "decompress in.spk {}.ply",
        "convert in.spk {}.spz --scale 2",
    ],
)
def test_commands_take_an_address(tmp_path, monkeypatch, client, small_regions, line):
    monkeypatch.chdir(tmp_path)
    splatpack.write("in.spk", random_splats(40_000, 0))
    before = tasks_run(client)
    assert run_cli(*line.format("a").split())[0] == 0
    assert run_cli(*line.format("b").split(), "--scheduler", client.scheduler.address)[0] == 0
    alone, shared, _ = sorted(tmp_path.iterdir())
    assert alone.read_bytes() == shared.read_bytes() and tasks_run(client) > before


@pytest.mark.slow
@pytest.mark.parametrize("index", ["lod-meta.json", "tileset.json"])
def test_published_folders_are_those_of_one_machine(tmp_path, client, tuned_workers, index):
    splatpack.write(scene := tmp_path / "in.ply", splatpack.demo_scene(7000, 1))
    options, before = {"quality": 36, "chunk_splats": 2000, "environment": True}, tasks_run(client)
    splatpack.compress(scene, tmp_path / "alone" / index, **options)
    splatpack.compress(scene, tmp_path / "shared" / index, scheduler=client, **options)
    alone, shared = (
        {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*.*")}
        for folder in (tmp_path / "alone", tmp_path / "shared")
    )
    assert len(alone) > 5 and alone == shared and tasks_run(client) > before + 10


@pytest.mark.skipif(not hasattr(psutil.Process, "io_counters"), reason="needs counters of bytes read")
def test_the_input_goes_past_the_client(tmp_path, client, small_regions):
    splatpack.write(tmp_path / "in.ply", random_splats(200_000, 1))
    options = {"preset": "chunked", "sh": "none", "scheduler": client}
    splatpack.compress(random_splats(10, 1), tmp_path / "imports.spk", **options)
    before = psutil.Process().io_counters().read_chars
    report = splatpack.compress(tmp_path / "in.ply", **options)
    assert psutil.Process().io_counters().read_chars - before < report.size + report.source_size / 4
    results = client.run(lambda dask_worker: [*dask_worker.data.values()])
    assert all(value is None for values in results.values() for value in values)


class Crash(distributed.WorkerPlugin):
    """Kills the worker that first encodes a region, before it can tell the scheduler."""

    name = "crash"

    def __init__(self, folder):
        self.folder = folder

    def transition(self, key, start, finish, **details):
        if finish == "memory" and any(self.folder.glob("*.resume/*Encoding*[0-9]")):
            try:
                (self.folder / "crashed").touch(exist_ok=False)
            except FileExistsError:
                return
            os.kill(os.getpid(), signal.SIGKILL)


@pytest.mark.skipif(os.name != "posix", reason="needs SIGKILL")
def test_a_worker_killed_midway_changes_nothing(tmp_path, client, small_regions):
    scene, options = write_input(tmp_path, "chunked")
    splatpack.compress(scene, tmp_path / "alone.spk", **options)
    client.register_plugin(Crash(tmp_path))
    try:
        splatpack.compress(scene, tmp_path / "shared.spk", scheduler=client, **options)
    finally:
        client.wait_for_workers(2, timeout=60)
        client.unregister_worker_plugin(Crash.name)
    assert (tmp_path / "shared.spk").read_bytes() == (tmp_path / "alone.spk").read_bytes()
    assert files_in(tmp_path) == ["alone.spk", "crashed", "in.ply", "shared.spk"]


def test_a_fault_that_a_worker_finds_is_one_line(tmp_path, client, small_regions):
    path = tmp_path / "in.spk"
    splatpack.write(path, random_splats(40_000, 0))
    data = bytearray(path.read_bytes())
    data[-5000] ^= 1
    path.write_bytes(data)
    status, _, err = run_cli("decompress", path, "--scheduler", client.scheduler.address)
    assert status == 1 and err.count("\n") == 1 and "in.spk: block 2 is damaged" in err
    assert files_in(tmp_path) == ["in.spk"]


def test_a_scheduler_that_goes_away_is_one_line(tmp_path, monkeypatch):
    splatpack.write(tmp_path / "in.ply", random_splats(10))
    with distributed.LocalCluster(n_workers=0, **LOOPBACK, scheduler_kwargs={"dashboard": False}) as idle:
        submit = distributed.Client.map
        monkeypatch.setattr(distributed.Client, "map", lambda *a, **k: (submit(*a, **k), idle.close())[0])
        status, _, err = run_cli("compress", tmp_path / "in.ply", "--scheduler", idle.scheduler_address, "-q")
    assert status == 1 and err.count("\n") == 1 and "scheduler went away" in err
    assert files_in(tmp_path) == ["in.ply"]


def test_a_scheduler_that_does_not_answer_is_one_line(tmp_path, monkeypatch):
    monkeypatch.setattr(cluster_module, "_CONNECT_SECONDS", 0.2)
    splatpack.write(tmp_path / "in.ply", random_splats(10))
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{deaf.getsockname()[1]}"
        status, _, err = run_cli("compress", tmp_path / "in.ply", "--scheduler", address)
    assert status == 1 and err.count("\n") == 1 and f"{address}: no Dask scheduler" in err
    assert files_in(tmp_path) == ["in.ply"]


def test_a_job_that_waits_for_workers_can_be_cancelled(tmp_path):
    cancel, settings = threading.Event(), {"n_workers": 0, "scheduler_kwargs": {"dashboard": False}}
    splatpack.write(tmp_path / "a.ply", splatpack.demo_scene(100, 0))
    with distributed.LocalCluster(**LOOPBACK, **settings) as empty, pytest.raises(splatpack.CancelledError):
        threading.Timer(2, cancel.set).start()
        splatpack.compress(
            tmp_path / "a.ply", preset="half", scheduler=empty.scheduler_address, cancel=cancel
        )
    assert [path.name for path in tmp_path.iterdir()] == ["a.ply"]
