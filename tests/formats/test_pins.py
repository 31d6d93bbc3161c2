"""The size and rendered quality of every output.

A figure that moves in either direction fails. If the change was meant, put the new figure here.
"""

import functools

import numpy as np
import pytest

import splatpack
from splatpack.formats.registry import all_formats, output_format
from tests.support import shared

SIZE_SLACK = 0.01
"""Other versions of zstd and WebP, and other CPUs, move a size by less than this share."""
PSNR_SLACK_DB = 0.15
EXACT = 100
"""A PSNR in dB above which only the rounding of float32 is left."""

SCENES = ("demo", "matte demo", "plant", "plush")
PINS = {
    # Output and preset: bytes and dB for each of SCENES. None is left out for the time that it would take.
    ("a.ply", None): [(4_961_530, EXACT), (1_360_415, EXACT), (7_728_480, EXACT), None],
    ("a.compressed.ply", None): [
        (1_227_433, 47.77),
        (326_301, 55.37),
        (1_850_951, 65.19),
        (13_735_591, 49.08),
    ],
    ("a.splat", None): [(640_000, 28.5), (640_000, 59.43), (3_636_736, 72.82), (7_171_552, 29.76)],
    ("a.ksplat", None): [(1_445_452, 35.77), (485_452, 59.16), (2_734_096, 67.87), (16_144_860, 37.94)],
    ("a.spz", None): [(350_635, 35.19), (313_542, 56.11), (1_579_785, 55.11), (4_613_843, 36.79)],
    ("a.sog", None): [(286_198, 38.27), (271_741, 62.67), (1_487_539, 64.36), (3_034_836, 41.39)],
    ("lod-meta.json", None): [(286_324, 38.48), (272_008, 62.67), (1_500_395, 64.36), None],
    ("tileset.json", None): [(360_075, 35.19), (313_154, 56.11), (1_601_512, 55.11), None],
    ("a.glb", None): [(4_804_284, EXACT), (1_201_548, EXACT), (6_820_444, EXACT), None],
    ("a.csv", None): [(14_376_361, EXACT), (3_071_056, EXACT), (17_586_368, EXACT), None],
    ("a.npz", None): [(4_721_512, EXACT), (1_121_512, EXACT), (6_365_800, EXACT), None],
    ("a.usdz", None): [(4_721_386, EXACT), (1_121_385, EXACT), None, None],
    ("a.spk", None): [(3_923_232, EXACT), (908_122, EXACT), (3_886_202, EXACT), (43_953_098, EXACT)],
    ("a.spk", "half"): [(2_095_532, 81.54), (535_484, 82.19), (2_727_303, 78.47), (23_122_658, 82.37)],
    ("a.spk", "chunked"): [(463_276, 48.95), (290_142, 57.42), (1_684_999, 60.46), (3_552_382, 40.28)],
}
SIZE_PER_DB = 0.06
RATE_CONTROLLED = [
    ("demo", "a.spk", 134_184, 42.81),
    ("demo", "a.sog", 169_140, 41.98),
    ("matte demo", "a.spk", 99_411, 45.21),
    ("matte demo", "a.spz", 166_085, 44.92),
    ("matte demo", "a.glb", 178_744, 44.77),
    ("matte demo", "a.compressed.ply", 243_693, 46.50),
    ("plant", "a.spk", 511_208, 46.52),
]
CASES = [
    pytest.param(scene, *output, *pin, id=" ".join(filter(None, (scene, *output))))
    for number, scene in enumerate(SCENES)
    for output, pins in PINS.items()
    if (pin := pins[number])
]


def pictures(scene, cameras):
    renderer = splatpack.Renderer(scene)
    return np.stack([renderer.render(camera) for camera in cameras])


@functools.lru_cache(maxsize=1)
def subject(name):
    """A scene, cameras to judge it from, and its pictures."""
    if name in ("plant", "plush"):
        scene = splatpack.read(
            shared("scenes/plant/plant.splat" if name == "plant" else "scenes/plush/scene.ply")
        )
        cameras = splatpack.load_cameras(shared(f"scenes/{name}/test-cameras.json"))[:2]
    else:
        scene = splatpack.demo_scene(20_000, sh_degree=3 if name == "demo" else 0)
        cameras = splatpack.demo_cameras(3, size=(320, 240), seed=1)
    return scene, cameras, pictures(scene, cameras)


def measure(name, path, preset):
    scene, cameras, originals = subject(name)
    report = splatpack.compress(scene, path, preset=preset) if preset else splatpack.convert(scene, path)
    size = sum(file.stat().st_size for file in path.parent.rglob("*") if file.is_file())
    assert report.size == size
    error = np.mean((pictures(splatpack.read(path), cameras) - originals) ** 2, dtype=np.float64)
    return size, min(EXACT, -10 * np.log10(error + 1e-20))


@pytest.mark.parametrize(("scene", "file", "preset", "size", "psnr"), CASES)
def test_size_and_quality(tmp_path, scene, file, preset, size, psnr):
    if file.endswith(".usdz"):
        pytest.importorskip("pxr", reason="needs usd-core")
    expected = pytest.approx(size, rel=SIZE_SLACK), pytest.approx(psnr, abs=PSNR_SLACK_DB)
    assert measure(scene, tmp_path / file, preset) == expected


@pytest.mark.parametrize(("scene", "file", "size", "psnr"), RATE_CONTROLLED)
def test_size_and_quality_under_rate_control(tmp_path, scene, file, size, psnr):
    """The search may end anywhere in a window, so sizes are compared at equal quality."""
    found_size, found_psnr = measure(scene, tmp_path / file, "adaptive")
    assert found_psnr == pytest.approx(psnr, abs=1)
    assert found_size * np.exp(SIZE_PER_DB * (psnr - found_psnr)) == pytest.approx(size, rel=0.04)


def test_every_format_that_can_be_written_is_pinned():
    pinned = {output_format(file).name for file, _ in PINS}
    for format in all_formats(plugins=False):
        if format.name not in pinned and format.module.startswith("splatpack."):
            with pytest.raises(splatpack.OptionError, match="cannot be written"):
                format.writer()
