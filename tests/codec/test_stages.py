import io
import json
import pickle
from dataclasses import dataclass

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

import splatpack
from splatpack.codec import ORDERS, Codebook, Codec, Column, Order, Stage, register_stage, registry
from splatpack.codec.blocks import decode_block
from splatpack.codec.columns import DTYPES, pack_columns, unpack_columns
from splatpack.errors import OptionError
from splatpack.scene import ATTRIBUTES
from splatpack.source import MemorySource
from tests.support import covariances_of, random_splats

EXACT = Codec.preset("lossless")


def through(scene, **stages):
    """The scene after one block of a codec that is lossless but for `stages`, and the block."""
    fitted = Codec.from_json(json.loads(json.dumps(EXACT.using(**stages).to_json()))).fit(scene)
    block = pickle.loads(pickle.dumps(fitted.encode(scene)))
    data = np.frombuffer(bytearray(block.data), np.uint8)
    return decode_block(fitted.stages, block.schema, data, MemorySource(scene).header), block


@settings(derandomize=True, deadline=None, max_examples=60)
@given(arrays(st.sampled_from(DTYPES), array_shapes(max_dims=2, max_side=700)), st.sampled_from([-1, 0, 3]))
def test_any_array_survives_a_column(array, level):
    schema, _, buffers = pack_columns([{"a": Column(array, level), "b": b"xyz"}])
    [back] = unpack_columns(np.frombuffer(bytearray(b"".join(buffers)), np.uint8), 0, schema, 1 << 30)
    assert (back["a"].dtype, back["a"].shape, back["a"].tobytes()) == (
        array.dtype,
        array.shape,
        array.tobytes(),
    )
    assert back["b"].tobytes() == b"xyz" and back["a"].flags.writeable


@pytest.mark.parametrize("count", [1, 255, 257])
@pytest.mark.parametrize(
    ("attribute", "stage", "bound"),
    [
        ("log_scales", "half", 2.0**-9),
        ("log_scales", "chunks", 4 / 1023 / 2),
        ("positions", {"id": "chunks", "delta": True}, 2 / 1023 / 2),
        ("positions", {"id": "range", "bits": 12}, 2 / 4095 / 2),
        ("opacities", {"id": "range", "bits": 5}, 14 / 31 / 2),
        ("sh_dc", {"id": "step", "step": 0.01, "predict": "gradient"}, 0.005),
        ("sh_dc", {"id": "step", "step": 0.01, "bits": 8, "predict": "gradient"}, 0.005),
        ("sh_dc", {"id": "step", "step": 0.01, "bits": 8, "predict": "previous"}, 0.005),
        ("sh_rest", {"id": "step", "step": 1 / 128, "bits": 8}, 1 / 256),
        ("sh_rest", "sh_bands", 1 / 16),
    ],
)
def test_a_stage_keeps_its_bound(attribute, stage, bound, count):
    scene = random_splats(count)
    back, block = through(scene, **{attribute: stage})
    assert np.abs(getattr(back, attribute) - getattr(scene, attribute)).max() <= bound * 1.001
    low, high = np.reshape(block.bounds, (2, 3))
    assert np.all((low <= back.positions) & (back.positions <= high))


@pytest.mark.parametrize("stage", ["half", "chunks", "range", "step", {"id": "codebook", "sizes": [64, 64]}])
def test_minus_infinity_is_kept_and_costs_its_neighbours_nothing(stage):
    scene = random_splats(500, 0)
    usual = np.abs(through(scene, log_scales=stage)[0].log_scales - scene.log_scales).mean()
    scene.log_scales[0, 2] = -np.inf
    back = through(scene, log_scales=stage)[0]
    assert back.log_scales[0, 2] == -np.inf
    assert np.abs(back.log_scales[1:] - scene.log_scales[1:]).mean() < 1.2 * usual


def test_half_keeps_what_would_overflow_or_vanish():
    scene = random_splats(4)
    scene.sh_dc[1, 0], scene.rotations[2] = 1e6, [1e-9, 2e-9, 0, 0]
    back = through(scene, sh_dc="half", rotations="half")[0]
    assert back.sh_dc[1, 0] == 1e6 and np.array_equal(back.rotations[2], scene.rotations[2])
    assert np.array_equal(back.sh_dc[2:], scene.sh_dc[2:].astype(np.float16))


def test_lossless_finds_palettes_and_sorted_positions():
    scene = random_splats(8000, 1)
    scene = scene.replace(
        positions=np.cumsum(np.abs(scene.positions) * 1e-5, axis=0) + 1,
        sh_rest=np.round(scene.sh_rest * 16) * 0.0617,
    )
    back, block = through(scene)
    assert all(a.tobytes() == b.tobytes() for a, b in zip(scene.arrays, back.arrays, strict=True))
    per_stage = np.reshape(block.sizes, (6, -1)).sum(axis=1)
    assert per_stage[0] < scene.positions.nbytes / 3 and per_stage[5] < scene.sh_rest.nbytes / 8


@pytest.mark.parametrize("key", ["sh", "colour", "colour+sh", "shape"])
def test_each_residual_codebook_lowers_the_error(key):
    scene = random_splats(3000, 1)

    def error(sizes):
        back = through(scene, **{key: Codebook(sizes, weighted=False)})[0]
        colours = np.square(back.sh_dc - scene.sh_dc).sum() + np.square(back.sh_rest - scene.sh_rest).sum()
        return colours + np.square(covariances_of(back) - covariances_of(scene)).sum()

    one, two, three = error([32]), error([32, 32]), error([32, 32, 32])
    assert 0 < three < 0.7 * two < 0.49 * one


def test_a_shape_codebook_as_large_as_the_scene_gives_the_same_gaussians():
    scene = random_splats(200, 0)
    back = through(scene, shape=Codebook([200, 200]))[0]
    scale = np.linalg.norm(covariances_of(scene), axis=(1, 2), keepdims=True)
    assert np.abs((covariances_of(back) - covariances_of(scene)) / scale).max() < 1e-3


def test_weights_spend_entries_on_the_splats_that_show():
    scene = random_splats(3000, 1)
    scene.opacities[:] = np.where(np.arange(3000) < 60, 4, -6)
    plain, weighted = (through(scene, sh=Codebook([64], weighted=w))[0] for w in (False, True))
    assert (
        np.square(weighted.sh_rest - scene.sh_rest)[:60].sum()
        < np.square(plain.sh_rest - scene.sh_rest)[:60].sum() / 3
    )


@pytest.mark.parametrize(
    ("stages", "message"),
    [
        ({"size": "half"}, "not an attribute"),
        ({"sh": "nonesuch"}, "needs the stage 'nonesuch'"),
        ({"sh": "alpha"}, "it holds opacities"),
        ({"sh": {"id": "range", "bits": 40}}, "bits must be"),
        ({"sh": {"id": "range", "bitz": 4}}, "bitz"),
        ({"sh": {"id": "codebook", "sizes": [70000]}}, "65,536"),
    ],
)
def test_a_wrong_composition_is_named(stages, message):
    with pytest.raises(OptionError, match=message):
        EXACT.using(**stages)


@pytest.mark.parametrize("attribute", ATTRIBUTES)
def test_a_codebook_serves_any_attribute(attribute):
    scene = random_splats(150, 1)
    back = through(scene, **{attribute: Codebook([150, 150], weighted=False)})[0]
    assert np.abs(covariances_of(back) - covariances_of(scene)).max() < 1e-5
    if attribute != "rotations":
        assert np.abs(getattr(back, attribute) - getattr(scene, attribute)).max() < 2e-3


@pytest.mark.parametrize("order", ["input", "morton"])
@pytest.mark.parametrize("encode", [splatpack.convert, splatpack.compress])
def test_a_hint_guides_the_encoder_and_is_not_stored(encode, order):
    scene, file, rows = random_splats(2000, 1), io.BytesIO(), np.arange(2000)
    scene = scene.replace(extras={"worth": np.where(rows < 40, 1e-3, 0), "row": rows})
    codec = EXACT.using(sh=Codebook([64], weighted="worth")).replace(order=order)
    encode(scene, file, format="spk", codec=codec)
    back = splatpack.read(io.BytesIO(file.getvalue()))
    errors = np.square(back.sh_rest - scene.sh_rest[back.extras["row"]]).mean(axis=(1, 2))
    assert list(back.extras) == ["row"] and errors[back.extras["row"] < 40].mean() < errors.mean() / 20
    with pytest.raises(OptionError, match="no extra column 'worth'"):
        encode(random_splats(5), io.BytesIO(), format="spk", codec=codec)


@pytest.mark.parametrize("encode", [splatpack.convert, splatpack.compress])
def test_an_order_sees_whole_splats_and_must_keep_them_all(encode, monkeypatch):
    scene = random_splats(900, 1)

    def stored(order):
        encode(scene, file := io.BytesIO(), format="spk", codec=EXACT.using(sh="half").replace(order=order))
        return splatpack.read(io.BytesIO(file.getvalue()))

    monkeypatch.setitem(ORDERS, "mine", Order(True, lambda block: block.sh_rest[:, 0, 0].argsort()))
    monkeypatch.setitem(ORDERS, "lossy", Order(True, lambda block: np.arange(len(block)) // 2))
    assert np.all(np.diff(stored("mine").sh_rest[:, 0, 0]) >= 0)
    grid, morton = stored("grid"), stored("morton")
    assert np.array_equal(np.sort(grid.opacities), np.sort(scene.opacities))
    below = [np.abs(each.positions[30:] - each.positions[:-30]).mean() for each in (grid, morton)]
    assert below[0] < 0.7 * below[1]
    with pytest.raises(OptionError, match="every row"):
        stored("lossy")


def test_an_id_is_registered_once_and_before_use(monkeypatch):
    monkeypatch.setattr(registry, "_registered", {})

    @dataclass
    class First(Stage):
        id = "taken"

    @dataclass
    class Second(Stage):
        id = "taken"

    with pytest.raises(OptionError, match="register_stage"):
        EXACT.using(sh=First())
    register_stage(First)
    EXACT.using(sh=First())
    with pytest.raises(OptionError, match="already registered"):
        register_stage(Second)
