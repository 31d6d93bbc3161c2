"""The JavaScript decoder, in a worker in Chromium, gives what Python's gives."""

import base64
import io
import struct
import zlib
from pathlib import Path

import numpy as np
import pytest

import splatpack
from splatpack.codec import Alpha, Chunks, Codebook, Codec, Half, Lossless, Range, ShBands, Step, stage_ids
from splatpack.scene import ATTRIBUTES, Metadata
from splatpack.viewer.libraries import LIBRARIES
from splatpack.viewer.scenes import STAGES
from splatpack.viewer.server import Server
from splatpack.viewer.site import static_files
from tests.support import random_splats, shared

DEGREES = range(5)
FROZEN = sorted((Path(__file__).parents[1] / "formats/frozen").rglob("*.spk"))
ASK = """(message) => new Promise((resolve, reject) => {
    window.worker ??= new Worker("decoding.js", {type: "module"});
    worker.onmessage = ({data}) => resolve(data);
    worker.onerror = (event) => reject(new Error(event.message));
    worker.postMessage(message);
})"""


@pytest.fixture(scope="module")
def ask(browser, assets):
    """Runs a function of decoding.js on a file's bytes."""
    files = static_files() | LIBRARIES["zstd"].files_from(assets)
    files |= {
        "index.html": b"<!doctype html>",
        "decoding.js": (Path(__file__).parent / "decoding.js").read_bytes(),
    }
    server, page = Server(files), browser.new_page()
    page.goto(server.url)

    def run(job, data, *values):
        files["scene.spk"] = data
        return page.evaluate(ASK, [job, "scene.spk", *values])

    yield run
    page.close()
    server.close()


def written(scene, **options):
    splatpack.write(file := io.BytesIO(), scene, "spk", **options)
    return file.getvalue()


def compressed(scene, **options):
    splatpack.compress(scene, file := io.BytesIO(), **options)
    return file.getvalue()


def assert_same(ask, data, exact=ATTRIBUTES):
    """Attributes that are not `exact` have been through the adaptive stage's last step."""
    theirs, ours = ask("decode", data), splatpack.read(io.BytesIO(data))
    assert isinstance(theirs, dict), theirs
    assert (theirs["count"], theirs["sh_degree"]) == (len(ours), ours.sh_degree)
    assert (theirs["meta"]["mode"], tuple(theirs["meta"]["origin"])) == (ours.meta.mode, ours.meta.origin)
    for name, expected in zip(ATTRIBUTES, ours.arrays, strict=True):
        found = np.frombuffer(base64.b64decode(theirs["arrays"][name]), np.float32).reshape(expected.shape)
        if name in exact:
            np.testing.assert_array_equal(found.view(np.uint32), expected.view(np.uint32), name)
            continue
        if name == "rotations":  # Where w is 0 to rounding, either sign may result.
            found = (
                found * np.where((abs(found[:, 0]) < 1e-5) & ((found * expected).sum(1) < 0), -1, 1)[:, None]
            )
        np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-5, err_msg=name)
    widened = {name: c.astype("f4") if c.dtype == "f2" else c for name, c in ours.extras.items()}
    assert {name: base64.b64decode(text) for name, text in theirs["extras"]} == {
        name: column.tobytes() for name, column in widened.items()
    }


@pytest.mark.parametrize("path", FROZEN, ids=lambda path: path.stem)
def test_frozen_files(ask, path):
    is_adaptive = "adaptive" in splatpack.info(path).details["stages"]
    assert_same(ask, path.read_bytes(), exact=["positions"] if is_adaptive else ATTRIBUTES)


def awkward(count, sh_degree):
    """With values that every stage has to escape."""
    scene = random_splats(count, sh_degree, seed=sh_degree)
    scene.positions[3] = 1e7
    scene.log_scales[5, 2], scene.opacities[7:9], scene.rotations[11] = -np.inf, (np.inf, -np.inf), 0
    scene.sh_dc[13], scene.sh_rest[17], scene.sh_dc[19] = 1e6, -900, 1e-7
    return scene.replace(meta=Metadata(mode="antialiased", origin=(5e5, 4e6, 0.25)))


@pytest.mark.parametrize("degree", DEGREES)
@pytest.mark.parametrize("preset", ["lossless", "half", "chunked"])
def test_fixed_presets(ask, preset, degree):
    assert_same(ask, written(awkward(700, degree), codec=Codec.preset(preset).replace(block_splats=300)))


@pytest.mark.parametrize("degree", DEGREES)
@pytest.mark.parametrize("sh", ["half", "8bit", "spz", "codebook:16", "codebook:300", "none"])
def test_sh_choices(ask, sh, degree):
    assert_same(ask, written(awkward(400, degree), preset="chunked", sh=sh))


def slow(*values):
    return [pytest.param(value, marks=pytest.mark.slow) for value in values]


@pytest.mark.parametrize("degree", [0, 3, *slow(1, 2, 4)])
def test_adaptive_preset(ask, degree):
    scene = splatpack.demo_scene(1500 + degree, degree)
    assert_same(ask, compressed(scene, quality=30 + 6 * degree), exact=["positions"])


@pytest.mark.slow
def test_adaptive_preset_on_discs_outliers_and_twins(ask):
    scene = awkward(900, 1).replace(meta=Metadata(mode="2dgs"))
    scene.log_scales[:, 2], scene.positions[100:140] = -np.inf, scene.positions[100]
    assert_same(ask, compressed(scene), exact=["positions"])


@pytest.mark.parametrize("count", slow(1, 17))
def test_adaptive_preset_with_idle_lanes(ask, count):
    assert_same(ask, compressed(random_splats(count)), exact=["positions"])


@pytest.mark.slow
def test_adaptive_preset_on_a_real_capture(ask):
    assert_same(ask, compressed(shared("scenes/plush/scene.ply")), exact=["positions"])


def test_a_tree_gives_its_leaves(ask, tree_file):
    assert_same(ask, tree_file.read_bytes(), exact=["positions"])


@pytest.mark.slow
def test_a_tree_of_a_fixed_preset_gives_its_leaves(ask):
    assert_same(ask, compressed(splatpack.demo_scene(12_000, 1), lod=True, preset="chunked"))


CHOICES = {
    "steps": {
        "positions": Step(1e-3, 16, "previous"),
        "sh_dc": Step(0.01, 8, "gradient"),
        "opacities": Step(0.1, 8),
    },
    "wide steps": {"sh_dc+sh_rest": Step(1e-4, 16, "gradient"), "log_scales": Step(0.04, 8, "previous")},
    "ranges": {
        "positions": Range(16),
        "log_scales+opacities": Range(9),
        "sh_rest": Range(1),
        "sh_dc": Range(8),
    },
    "chunks": {
        "positions": Chunks(),
        "sh_dc": Chunks(delta=True),
        "opacities": Alpha(),
        "sh_rest": ShBands(7, 3),
    },
    "codebooks": {"rotations+log_scales": Codebook((300, 8)), "sh_dc+sh_rest": Codebook((32, 32, 4))},
    "joint": {"sh_rest+positions": Lossless(), "opacities+rotations": Half(), "log_scales": Codebook((16,))},
}


@pytest.mark.parametrize("degree", [0, 2, 4])
@pytest.mark.parametrize("name", CHOICES)
def test_stages(ask, name, degree):
    codec = Codec.preset("half").using(**CHOICES[name]).replace(block_splats=400)
    assert_same(ask, written(awkward(700, degree), codec=codec))


def test_the_page_has_every_built_in_stage():
    source = static_files()["spk/stages.js"].decode()
    assert all(f'["{name}", ' in source for name in STAGES - {"extras"})
    assert {name for name in stage_ids(plugins=False) if "." not in name} <= STAGES


def test_every_lossless_form_and_extra_type_keeps_its_bits(ask):
    scene, rng = random_splats(3000, 1), np.random.default_rng(0)
    scene.positions[:] = np.linspace(100, 101, 9000).reshape(3, -1).T
    scene.sh_rest[:] = rng.choice(rng.normal(size=300), scene.sh_rest.shape)
    scene.sh_dc.view(np.uint32)[0] = 0x7F800001, 0xFFC12345, 0x80000000
    types = ["?", "u1", "u2", "u4", "u8", "i1", "i2", "i4", "i8", "f2", "f4", "f8"]
    extras = {f"extra {kind}": rng.integers(-(2**15), 2**15, 3000).astype(kind) for kind in types}
    assert_same(ask, written(scene.replace(extras=extras | {"__proto__": np.arange(3000)})))


@pytest.mark.parametrize("preset", ["lossless", "chunked"])
def test_an_empty_scene(ask, preset):
    assert_same(ask, written(random_splats(0), preset=preset))


@pytest.mark.parametrize(("how", "cause"), [("cut", "cut short"), ("change", "damaged")])
def test_every_cut_and_every_changed_byte_is_reported(ask, how, cause):
    data = written(random_splats(12, 1), codec=Codec.preset("half").replace(block_splats=8))
    outcomes = ask("spoil", data, how, 1)
    allowed = tuple(f"SpkError: {start}" for start in (cause, "not a .spk file", "version"))
    assert any(cause in outcome for outcome in outcomes)
    assert all(outcome.startswith(allowed) for outcome in outcomes), outcomes


def with_first_block(data, change):
    """A flat file whose first block has been changed in place, under a right CRC."""
    data, start = bytearray(data), 44
    while data[start + 4] != ord("B"):
        start += 9 + struct.unpack_from("<I", data, start)[0]
    end = start + 5 + struct.unpack_from("<I", data, start)[0]
    change(memoryview(data)[start + 5 : end])
    struct.pack_into("<I", data, end, zlib.crc32(data[start:end]))
    return bytes(data)


@pytest.mark.parametrize("preset", [*slow("adaptive"), "chunked"])
def test_nonsense_under_a_right_crc_gives_an_error_or_numbers(ask, preset):
    data, rng = compressed(splatpack.demo_scene(300, 1), preset=preset), np.random.default_rng(0)

    def change(payload):
        payload[int(len(payload) * rng.random() ** 3)] ^= 1 << int(rng.integers(8))

    outcomes = [ask("decode", with_first_block(data, change)) for _ in range(25)]
    errors = [outcome for outcome in outcomes if isinstance(outcome, str)]
    assert errors and all(error.startswith("SpkError: damaged") and "block 0" in error for error in errors), (
        errors
    )
