"""k-means on the scene's SH vectors, against scikit-learn and faiss: 2M x 45 and K = 4,096 at the large size.

Each contender finds the centres and then labels every point. The baselines start from random points, which
is their quickest way, and run 10 rounds. faiss trains on its default sample of 256 points a centre.
"""

import numpy as np

from benchmarks.harness import LARGE, PLUSH, SHORT, SMALL, Figure, Race, row
from splatpack import kernels

_SIZES = (SMALL, PLUSH, LARGE)
_CENTRES = {SMALL: 256, SHORT: 512, PLUSH: 4096, LARGE: 4096}
_MOST_POINTS = 2_000_000

_FAISS = """
import sys, time, faiss, numpy
points = numpy.load(sys.argv[1])
started = time.perf_counter()
model = faiss.Kmeans(points.shape[1], int(sys.argv[2]), niter=10, seed=0)
model.train(points)
distances, _ = model.assign(points)
seconds = time.perf_counter() - started
numpy.save(sys.argv[3], distances.sum(dtype=float))
print(seconds)
"""

_their_inertia = {}
"""scikit-learn's by size, so that the slow fit serves two rows."""


def _points(bench):
    return bench.splats.sh_rest[:_MOST_POINTS].reshape(-1, 45)


def _ours(bench):
    centres = kernels.kmeans(_points(bench), _CENTRES[bench.size])
    return centres, kernels.nearest_centre(_points(bench), centres)


def _our_inertia(bench):
    centres, labels = _ours(bench)
    return float(np.square(_points(bench) - centres[labels]).sum(dtype=float))


def _scikit_learn(bench):
    from sklearn.cluster import KMeans

    model = KMeans(_CENTRES[bench.size], init="random", n_init=1, max_iter=10, tol=0, random_state=0)
    _their_inertia[bench.size] = model.fit(_points(bench)).inertia_


@row("k-means: against scikit-learn", _SIZES, floors={LARGE: 10.0, SHORT: 1.5})
def against_scikit_learn(bench):
    baseline = {"scikit-learn": lambda: _scikit_learn(bench)}
    return Race(lambda: _ours(bench), baseline, len(_points(bench)), "points")


@row("k-means: inertia over scikit-learn's", _SIZES, ceilings=dict.fromkeys((SHORT, PLUSH, LARGE), 1.03))
def inertia(bench):
    if bench.size not in _their_inertia:
        _scikit_learn(bench)
    return Figure(_our_inertia(bench) / _their_inertia[bench.size])


@row("k-means: against faiss", _SIZES, floors={LARGE: 2.0})
def against_faiss(bench):
    points, result = bench.folder / "points.npy", bench.folder / "inertia.npy"
    np.save(points, _points(bench))
    peer = bench.peer_python(_FAISS, points, _CENTRES[bench.size], result, self_timed=True)

    def facts():
        return (
            {"inertia over faiss's": _our_inertia(bench) / float(np.load(result))} if result.exists() else {}
        )

    return Race(lambda: _ours(bench), {"faiss": peer}, len(_points(bench)), "points", facts=facts)
