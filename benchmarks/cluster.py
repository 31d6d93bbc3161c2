"""What share of `compress` cannot be spread over Dask workers, and what that projects to.

Times are CPU seconds, so that they hold on a machine with fewer cores than workers. The projection takes
every cost but the fitting of the model, whose sample is bounded, to grow in step with the splats. It
assumes single-threaded workers as fast as this machine's cores, and storage that keeps up with them.
"""

import time
from contextlib import contextmanager
from functools import partial

import numpy as np
import psutil

import splatpack
from benchmarks.harness import LARGE, Figure, Skip, row
from splatpack.runtime.progress import Listener, listen
from splatpack.runtime.report import format_size

_SPLATS, _WORKERS = 10**9, 64
_LOOPBACK = {
    "host": "127.0.0.1",
    "dashboard_address": "127.0.0.1:0",
    "worker_dashboard_address": "127.0.0.1:0",
}


class _FittingClock(Listener):
    seconds = 0.0

    @contextmanager
    def task(self, label, total):
        started = time.thread_time()
        yield lambda amount: None
        self.seconds += (time.thread_time() - started) * (label == "Fitting")


def _counters(client):
    """Seconds and file bytes of the client, the same of the workers, and bytes on the loopback interface."""

    def spent(clock):
        counters = psutil.Process().io_counters()
        return clock(), counters.read_chars + counters.write_chars

    workers = np.sum([*client.run(spent, time.process_time).values()], axis=0)
    return np.array(
        [*spent(time.thread_time), *workers, psutil.net_io_counters(pernic=True)["lo"].bytes_sent]
    )


def _serial_share(preset, bench):
    if not psutil.LINUX:
        raise Skip("needs Linux's counters")
    import distributed

    clock, run = _FittingClock(), partial(splatpack.compress, preset=preset, threads=1, force=True)
    settings = {"n_workers": 2, "threads_per_worker": 1, "scheduler_kwargs": {"dashboard": False}}
    with distributed.LocalCluster(**_LOOPBACK, **settings) as cluster, distributed.Client(cluster) as client:
        run(splatpack.demo_scene(20_000), bench.folder / "warm.spk", scheduler=client)
        scene, before = bench.ply, _counters(client)
        with listen(clock):
            run(scene, bench.folder / "a.spk", scheduler=client)
        serial, client_bytes, parallel, worker_bytes, network = (_counters(client) - before).tolist()
    growth = _SPLATS / bench.count
    projected = clock.seconds + growth * (serial - clock.seconds + parallel / _WORKERS)
    facts = {
        "client, s": serial,
        "of which fitting": clock.seconds,
        "workers, s": parallel,
        "storage moved by workers": format_size(worker_bytes),
        "by the client": format_size(client_bytes),
        "network": format_size(network),
        f"PROJECTION for a billion splats on {_WORKERS} workers, minutes": projected / 60,
        "with storage traffic of": format_size(growth * (worker_bytes + client_bytes)),
    }
    return Figure(100 * serial / (serial + parallel), "% serial", facts)


for _preset in "adaptive", "chunked":
    row(f"dask: compress --preset {_preset}", sizes=(LARGE,))(partial(_serial_share, _preset))
