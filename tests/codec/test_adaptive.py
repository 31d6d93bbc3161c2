import numpy as np
import pytest

import splatpack
from splatpack.codec.adaptive.goals import goals_of
from splatpack.codec.adaptive.stage import AdaptiveStage
from splatpack.codec.adaptive.training import fit_stage
from splatpack.codec.entropy import encode_log
from splatpack.codec.sensitivity import COUPLING, Sensitivity
from splatpack.kernels.morton import morton_order
from splatpack.scene import ATTRIBUTES, SH_C0, Splats
from tests.support import covariances_of, random_splats, same_splats

STREAMS = ("positions", "scales", "rotations", "opacity", "colour", "sh")


def even_sensitivity(scene, weights=1.0):
    """Every parameter matters alike, from every direction."""
    rows = np.ones((len(scene), 16), np.float32) * np.reshape(weights, (-1, 1)).astype(np.float32)
    rows[:, COUPLING : COUPLING + 3] = 0
    return Sensitivity(rows, np.full((len(scene), 64 if scene.sh_degree else 0), 255, np.uint8))


def coded_at(scene, price, weights=1.0):
    goals, rows = goals_of(scene, even_sensitivity(scene, weights)), np.arange(len(scene))
    stage = fit_stage([(goals, rows)], price, scene.sh_degree)
    return stage, stage.code(goals, rows, price)


def columns_of(coded):
    streams = dict(zip(STREAMS, encode_log(coded.coder, len(STREAMS)), strict=True))
    return {name: np.frombuffer(data, np.uint8) for name, data in (streams | {"root": coded.root}).items()}


def decode(stage, columns, count):
    fresh = AdaptiveStage().bind(stage.tables, stage.sh_degree)
    arrays = fresh.decode(columns, count)
    return Splats(*(arrays[name] for name in ATTRIBUTES))


@pytest.mark.parametrize(("count", "degree"), [(1, 0), (2, 4), (15, 1), (16, 2), (17, 3), (257, 0), (700, 4)])
def test_the_decoder_gets_the_very_bits_that_the_encoder_predicted_from(count, degree):
    stage, coded = coded_at(random_splats(count, degree, seed=count), 1e-5)
    assert sorted(coded.rows) == list(range(count))
    assert same_splats(decode(stage, columns_of(coded), count), coded.decoded)


@pytest.mark.parametrize("degree", range(5))
def test_a_low_price_returns_every_attribute_closely(degree):
    scene = random_splats(300, degree)
    coded = coded_at(scene, 1e-9)[1]
    source, result = scene[coded.rows], coded.decoded
    np.testing.assert_allclose(result.positions, source.positions, atol=2e-4)
    np.testing.assert_allclose(result.sh_dc, source.sh_dc, atol=3e-3)
    np.testing.assert_allclose(result.sh_rest, source.sh_rest, atol=3e-3)
    alphas = [1 / (1 + np.exp(-splats.opacities)) for splats in (source, result)]
    np.testing.assert_allclose(*alphas, atol=1e-3)
    wanted = covariances_of(source)
    sizes = np.trace(wanted, axis1=1, axis2=2)[:, None, None]
    np.testing.assert_allclose(covariances_of(result) / sizes, wanted / sizes, atol=2e-3)


def test_a_splat_that_matters_a_hundred_times_more_is_ten_times_as_exact():
    scene, weights = random_splats(2000, 0), np.where(np.arange(2000) % 2, 100.0, 1.0)
    coded = coded_at(scene, 1e-6, weights)[1]
    errors = np.linalg.norm(coded.decoded.positions - scene.positions[coded.rows], axis=1)
    assert 7 < errors[coded.rows % 2 == 0].mean() / errors[coded.rows % 2 == 1].mean() < 14


def test_neighbours_that_agree_cost_far_less_than_shuffled_ones():
    scene = splatpack.demo_scene(8000, 1)
    scene = scene[morton_order(scene.positions)]
    shuffled = scene[np.random.default_rng(0).permutation(len(scene))].replace(positions=scene.positions)
    weights = np.random.default_rng(1).lognormal(0, 1.5, len(scene))
    tidy, untidy = (columns_of(coded_at(splats, 1e-4, weights)[1]) for splats in (scene, shuffled))
    for name in ("rotations", "colour", "sh"):
        assert len(tidy[name]) < 0.9 * len(untidy[name])


def test_geometry_decodes_the_same_whatever_the_colours():
    """Refinement relies on it."""
    scene = random_splats(500, 2)
    stage, first = coded_at(scene, 1e-4)
    other = scene.replace(sh_dc=-scene.sh_dc, sh_rest=-scene.sh_rest, opacities=-scene.opacities)
    second = stage.code(goals_of(other, even_sensitivity(other)), np.arange(500), 1e-4)
    for name in ("positions", "log_scales", "rotations"):
        assert getattr(first.decoded, name).tobytes() == getattr(second.decoded, name).tobytes()


@pytest.mark.parametrize("column", STREAMS)
def test_a_damaged_stream_is_refused(column):
    stage, coded = coded_at(random_splats(200, 1), 1e-5)
    columns = columns_of(coded)
    with pytest.raises(ValueError, match="does not end"):
        decode(stage, columns | {column: columns[column][:-1]}, 200)


def test_a_fitted_model_keeps_its_steps_where_the_price_puts_them():
    """Steps are predicted from predicted steps, so a bias would build up along a block."""
    scene = splatpack.demo_scene(12_000, 0)
    scene = scene[morton_order(scene.positions)]
    weights = np.random.default_rng(0).lognormal(0, 1, len(scene))
    for price in 1e-5, 4e-5, 2e-4:
        coded = coded_at(scene, price, weights)[1]
        errors = np.square((coded.decoded.sh_dc - scene.sh_dc[coded.rows]) * SH_C0).mean(1)
        # At the best step a value errs by 1 / ln 4 of the price. Passing errors on adds a little.
        assert 0.5 < np.mean(weights[coded.rows] * errors) / price * np.log(4) < 2
