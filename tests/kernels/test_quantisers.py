"""Ranges, chunks, rotations, appearance and SH, each against a few lines of NumPy."""

import numpy as np
import pytest

from splatpack import kernels
from splatpack.errors import OptionError
from splatpack.kernels.appearance import sigmoid
from splatpack.kernels.ranges import look_up, quantize_counting
from splatpack.kernels.sh_quantize import pack_spz_sh_counting
from splatpack.scene import SH_C0, SH_COEFFICIENTS
from tests.formats.checks import degrees_between


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize("bits", range(1, 33))
def test_a_range_errs_by_half_a_step_at_most(rng, bits):
    values, top = np.float32([-3, 5, *rng.uniform(-3, 5, 2000)]), 2**bits - 1
    codes = kernels.quantize(values, -3, 5, bits)
    assert codes.dtype == np.min_scalar_type(top)
    assert np.array_equal(codes, np.floor((values.astype(float) + 3) * (top / 8) + 0.5))
    decoded = kernels.dequantize(codes, -3, 5, bits)
    assert (np.abs(decoded.astype(float) - values) <= 4 / top + np.spacing(np.abs(decoded)) / 2).all()
    assert decoded[:2].tolist() == [-3, 5]


def test_each_column_can_have_its_own_range(rng):
    values, low, high = rng.normal(size=(70_000, 3)).astype(np.float32), [-1, -9, 0], [1, 9, 2]
    codes = kernels.quantize(values, low, high, 7)
    decoded = kernels.dequantize(codes, low, high, 7)
    for column, span in enumerate(zip(low, high, strict=True)):
        assert np.array_equal(codes[:, column], kernels.quantize(values[:, column], *span, 7))
        assert np.array_equal(decoded[:, column], kernels.dequantize(codes[:, column], *span, 7))


def test_values_outside_a_range_are_defined_and_counted():
    values = [np.nan, -np.inf, -9, -0.001, 1.001, 9, np.inf]
    codes, clipped = quantize_counting(values, 0, 1, 8)
    assert (codes.tolist(), clipped) == ([0, 0, 0, 0, 255, 255, 255], 4)
    assert kernels.quantize([np.inf], 0, 1, 32).tolist() == [2**32 - 1]


def test_a_range_without_extent_gives_its_one_value():
    codes = kernels.quantize([2.5, 9, np.inf, np.nan], 2.5, 2.5, 8)
    assert not codes.any()
    assert (kernels.dequantize(codes, 2.5, 2.5, 8) == 2.5).all()


@pytest.mark.parametrize(
    "levels", [(0, 1, 0), (0, 1, 33), (0, 1, 2.5), (1, 0, 8), (np.nan, 1, 8), (0, np.inf, 8), ([0, 0], 1, 8)]
)
def test_impossible_levels_are_refused(levels):
    with pytest.raises(OptionError):
        kernels.quantize(np.ones((4, 3)), *levels)


def test_look_up(rng):
    codes, table = rng.integers(256, size=(999, 5), dtype=np.uint8), rng.random(256, np.float32)
    assert np.array_equal(look_up(codes, table, [4, 0, 0]), table[codes[:, [4, 0, 0]]])
    with pytest.raises(OptionError, match="below 5"):
        look_up(codes, table, [5])


@pytest.mark.parametrize("count", [0, 1, 255, 256, 257, 66_001])
@pytest.mark.parametrize(("bits", "chunk"), [((11, 10, 11), 256), ((8, 8, 8), 100), ((1, 30, 1), 999)])
def test_chunks_are_ranges_of_their_own(rng, count, bits, chunk):
    values = (rng.normal(size=(count, 3)) * [1, 50, 1e-3] + [0, -400, 1]).astype(np.float32)
    words, bounds = kernels.pack_chunks(values, bits, chunk)
    decoded, tops = kernels.unpack_chunks(words, bounds, bits, chunk), 2 ** np.array(bits) - 1
    assert bounds.shape == (-(-count // chunk), 2, 3)
    for start, (low, high) in zip(range(0, count, chunk), bounds.astype(float), strict=True):
        rows = slice(start, start + chunk)
        assert np.array_equal([low, high], [values[rows].min(axis=0), values[rows].max(axis=0)])
        scale = np.divide(tops, high - low, out=np.zeros(3), where=high > low)
        x, y, z = np.floor((values[rows] - low) * scale + 0.5).astype(np.uint32).T
        assert np.array_equal(words[rows], x << (bits[1] + bits[2]) | y << bits[2] | z)
        allowed = (high - low) / tops / 2 + np.spacing(np.abs(values[rows]))
        assert (np.abs(decoded[rows] - values[rows]) <= allowed).all()


def test_values_that_are_not_finite_do_not_widen_a_chunk():
    values = [[1, np.nan, 7], [3, -np.inf, 7], [np.inf, np.inf, 7], [-np.inf, np.nan, 7], [np.nan, np.nan, 7]]
    decoded = kernels.unpack_chunks(*kernels.pack_chunks(values, empty=-20))
    assert decoded.tolist() == [[x, -20, 7] for x in (1, 3, 3, 1, 1)]


def test_a_chunk_can_span_all_of_float32():
    values = np.float32([[-3.4e38, 0, 1e-45], [3.4e38, 1e-45, 0]])
    assert np.array_equal(kernels.unpack_chunks(*kernels.pack_chunks(values)), values)


def test_chunks_refuse_what_does_not_fit():
    with pytest.raises(OptionError, match="at most 32"):
        kernels.pack_chunks(np.ones((4, 3)), (11, 11, 11))
    with pytest.raises(OptionError, match="do not fit"):
        kernels.unpack_chunks(np.zeros(257), np.zeros((1, 2, 3)))


@pytest.mark.parametrize(("layout", "word"), [("ply", 0x29037B21), ("spz", 0xC91C8521)])
def test_a_known_rotation_and_its_negative(layout, word):
    rotation = np.array([0.8, 0.2, -0.4, 0.4])
    assert kernels.pack_rotations([rotation, -3 * rotation], layout).tolist() == [word, word]


def test_smallest_three_against_numpy(rng):
    rotations = rng.normal(size=(5000, 4))
    units = rotations / np.linalg.norm(rotations, axis=1, keepdims=True)
    index = np.abs(units).argmax(axis=1)
    units *= np.sign(np.take_along_axis(units, index[:, None], 1))
    three = units[np.arange(4) != index[:, None]].reshape(-1, 3)
    words = kernels.pack_rotations(rotations)
    assert np.array_equal(words >> 30, index)
    fields = words[:, None] >> [20, 10, 0] & 1023
    assert np.abs(fields - (three / 2**0.5 + 0.5) * 1023).max() <= 0.5002


@pytest.mark.parametrize(("layout", "limit"), [("ply", 0.3), ("spz", 0.3), ("sog", 1.2)])
def test_the_worst_rotations_stay_within_the_bound(rng, layout, limit):
    # Four equal parts are the worst case: the rebuilt one then gathers all three errors.
    equal = rng.choice([-0.5, 0.5], (100_000, 4)) + rng.normal(0, 0.004, (100_000, 4))
    corners = np.indices((3, 3, 3, 3)).reshape(4, -1).T - 1.0
    rotations = np.vstack([equal, rng.normal(size=(20_000, 4)), corners[corners.any(axis=1)]])
    rotations *= 10.0 ** rng.integers(-35, 37, (len(rotations), 1))
    decoded = kernels.unpack_rotations(kernels.pack_rotations(rotations, layout), layout)
    assert degrees_between(decoded, rotations).max() < limit
    assert np.allclose(np.linalg.norm(decoded, axis=1), 1, atol=1e-6)


@pytest.mark.parametrize("layout", ["ply", "spz", "sog"])
def test_a_broken_rotation_is_the_identity_and_any_word_decodes(rng, layout):
    broken = [[0, 0, 0, 0], [np.nan, 1, 0, 0], [0, np.inf, 0, 0]]
    assert (kernels.pack_rotations(broken, layout) == kernels.pack_rotations([[1, 0, 0, 0]], layout)).all()
    assert np.isfinite(kernels.unpack_rotations(rng.integers(2**32, size=9999), layout)).all()


def test_normalize_rotations(rng):
    rotations = rng.normal(size=(999, 4))
    expected = rotations / np.linalg.norm(rotations, axis=1, keepdims=True)
    for size in (1e-30, 1, 1e30):
        assert np.allclose(kernels.normalize_rotations(rotations * size), expected, atol=1e-6)
    assert kernels.normalize_rotations(np.zeros((1, 4))).tolist() == [[1, 0, 0, 0]]


def test_alpha_bytes(rng):
    logits = rng.normal(0, 4, 9999)
    codes = kernels.quantize_alpha(logits)
    assert np.abs(codes - 255 / (1 + np.exp(-logits))).max() <= 0.5001
    assert np.allclose(sigmoid(kernels.dequantize_alpha(codes)), codes / 255, atol=1e-6)
    assert kernels.quantize_alpha([1, np.inf, -np.inf, -1e30, np.nan]).tolist() == [0xBA, 255, 0, 0, 0]


BYTES = {
    "logits": (kernels.quantize_logits, kernels.dequantize_logits, lambda b: b / 255 * 16 - 8),
    "colours": (kernels.quantize_colours, kernels.dequantize_colours, lambda b: (b / 255 - 0.5) / SH_C0),
    "log scales": (kernels.quantize_log_scales, kernels.dequantize_log_scales, lambda b: b / 16 - 10),
    "SH": (kernels.quantize_sh, kernels.dequantize_sh, lambda b: (b - 128.0) / 128),
}


@pytest.mark.parametrize("kind", BYTES)
def test_a_value_goes_to_its_nearest_byte(kind):
    encode, decode, level = BYTES[kind]
    codes = np.arange(256, dtype=np.uint8)
    assert np.allclose(decode(codes), level(codes), atol=1e-6)
    for offset in (-0.49, 0, 0.49):
        assert np.array_equal(encode(level(codes + offset)), codes)
    assert encode([-np.inf, np.inf, np.nan]).tolist() == [0, 255, 0]


@pytest.mark.parametrize("k", SH_COEFFICIENTS)
@pytest.mark.parametrize("bits", [(5, 4), (8, 8), (1, 7)])
def test_spz_sh_against_numpy(rng, k, bits):
    sh = rng.normal(0, 0.5, (333, 3, k)).astype(np.float32)
    steps = np.where(np.arange(k) < 3, 2 ** (8 - bits[0]), 2 ** (8 - bits[1]))
    expected = (np.rint(sh * 128.0 / steps) * steps + 128).clip(0, 255)
    codes, clipped = pack_spz_sh_counting(sh, bits)
    assert np.array_equal(codes, expected.transpose(0, 2, 1))
    assert clipped == np.count_nonzero(np.abs(sh) > 1)
    assert np.array_equal(kernels.unpack_spz_sh(codes), (expected - 128) / 128)


@pytest.mark.parametrize("start", range(5))
@pytest.mark.parametrize("degree", range(5))
def test_each_channel_is_cut_or_padded(rng, start, degree):
    sh = rng.random((7, 3, SH_COEFFICIENTS[start]), np.float32)
    expected = np.pad(sh, ((0, 0), (0, 0), (0, 24)))[:, :, : SH_COEFFICIENTS[degree]]
    assert np.array_equal(kernels.change_sh_degree(sh, degree), expected)


def test_energy_is_the_mean_squared_colour_over_the_sphere(rng):
    sh = rng.normal(0, 0.2, (50, 3, 3)).astype(np.float32)
    # Band 1 is linear in the direction, so the three axes average it exactly.
    energy = ((sh * 0.4886025119) ** 2).mean(axis=(1, 2))
    assert np.allclose(kernels.sh_energy(sh), energy, rtol=1e-5)
    kept, strong = kernels.drop_weak_sh(sh, np.median(energy))
    assert np.array_equal(kept, energy > np.median(energy))
    assert np.array_equal(strong, sh[kept])


def test_a_codebook_finds_planted_entries_and_repeats(rng):
    sh = rng.normal(size=(8, 3, 8))[rng.integers(8, size=2000)] + rng.normal(0, 0.001, (2000, 3, 8))
    entries, labels = kernels.sh_codebook(sh, 16, seed=3)
    assert labels.dtype == np.uint16
    assert np.abs(entries[labels] - sh).max() < 0.01
    assert np.array_equal(kernels.sh_codebook(sh, 16, seed=3)[0], entries)


def test_a_codebook_follows_the_weights(rng):
    sh, weights = rng.normal(size=(500, 3, 3)), rng.random(500) ** 4
    assert np.allclose(kernels.sh_codebook(sh, 1, weights)[0][0], np.average(sh, 0, weights), atol=1e-3)
    with pytest.raises(OptionError, match="65536"):
        kernels.sh_codebook(sh, 65_537)
