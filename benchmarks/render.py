"""The renderer beside the outside judge, its gradients beside a plain frame, and `compare`."""

import sys

import numpy as np

import splatpack
from benchmarks._quality import TEST_CAMERAS
from benchmarks.harness import LARGE, PLUSH, SHORT, SMALL, Command, Race, row
from splatpack.jobs.opening import opening_orbit
from splatpack.render import ssim

_JUDGE = """
import json, sys, timeit
sys.path.insert(0, sys.argv[1])
import judge
scene, cameras = judge.read_ply(sys.argv[2]), json.load(open(sys.argv[3]))
judge.render(scene, cameras[0])
print(timeit.timeit(lambda: [judge.render(scene, camera) for camera in cameras], number=1))
"""


def _views(bench, renderer):
    if bench.size == PLUSH:
        return splatpack.load_cameras(bench.shared(TEST_CAMERAS))
    return splatpack.generate_views(renderer, 6)


@row("render: frames", (), floors={PLUSH: 3.0})
def frames(bench):
    """The time includes preparing the scene."""
    cameras, tools = splatpack.load_cameras(bench.shared(TEST_CAMERAS)), bench.shared("tools")

    def draw():
        renderer = splatpack.Renderer(bench.splats)
        return [renderer.render(camera) for camera in cameras]

    judge = Command(
        [sys.executable, "-c", _JUDGE, tools, bench.ply, bench.shared(TEST_CAMERAS)], self_timed=True
    )
    return Race(draw, {"judge.py": judge}, items=len(cameras), unit="frames")


@row("render: frames with gradients", (SMALL, LARGE), floors={PLUSH: 1 / 2.5, SHORT: 1 / 4})
def gradients(bench):
    renderer = splatpack.Renderer(bench.splats)
    cameras = _views(bench, renderer)

    def draw(backward):
        for camera in cameras:
            frame = renderer.frame(camera)
            if backward:
                frame.backward(frame.image)

    return Race(lambda: draw(True), {"plain frames": lambda: draw(False)}, items=len(cameras), unit="frames")


@row("render: SSIM", (), floors={SHORT: 2.0})
def similarity(bench):
    from skimage.metrics import structural_similarity

    first, second = np.random.default_rng(0).random((2, 756, 1008, 3), np.float32)
    options = {"gaussian_weights": True, "use_sample_covariance": False, "data_range": 1, "channel_axis": 2}
    peer = {"scikit-image": lambda: structural_similarity(first, second, **options)}
    return Race(lambda: ssim(first, second, 1), peer, items=756 * 1008, unit="pixels")


@row("render: picture, command", (SMALL, PLUSH, LARGE))
def picture(bench):
    output = bench.folder / "a.png"
    return Race(bench.cli("render", bench.ply, output, output=output), input=bench.ply)


@row("render: choosing the opening view", (SMALL, PLUSH, LARGE))
def opening_view(bench):
    def choose():
        with splatpack.open(bench.ply) as source:
            return opening_orbit(source)

    return Race(choose)


@row("render: first picture beside compress", (), floors={LARGE: 2.0})
def first_picture(bench):
    picture, packed = bench.folder / "a.png", bench.folder / "a.spk"
    compress = bench.cli("compress", bench.ply, packed, output=packed)
    return Race(bench.cli("render", bench.ply, picture, output=picture), {"compress": compress})


@row("render: compare, command", (), floors={PLUSH: 2.0})
def compare(bench):
    scenes, cameras = (bench.ply, bench.ply), bench.shared(f"scenes/{bench.size}/test-cameras.json")
    judge = Command([sys.executable, bench.shared("tools/judge.py"), *scenes, cameras])
    return Race(bench.cli("compare", *scenes, "--cameras", cameras), {"judge.py": judge}, input=bench.ply)


@row("render: compare without cameras, command", (PLUSH, LARGE))
def compare_without_cameras(bench):
    return Race(bench.cli("compare", bench.ply, bench.ply))
