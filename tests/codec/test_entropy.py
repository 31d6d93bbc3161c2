import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from splatpack.codec import entropy
from splatpack.codec.entropy import code, code_bits
from splatpack.runtime.jit import kernel

STREAMS, CONTEXTS = 2, 3


@kernel
def describe(coder, ways, contexts, widths, numbers):
    for n in range(len(numbers)):
        if widths[n]:
            numbers[n] = code_bits(coder, ways[n], widths[n], numbers[n])
        else:
            numbers[n] = code(coder, ways[n], contexts[n], numbers[n])


def encoded(tables, plan, numbers):
    coder = entropy.encoder(tables, 3 * len(numbers))
    describe(coder, *plan, numbers.copy())
    return coder, [np.frombuffer(stream, np.uint8) for stream in entropy.encode_log(coder, STREAMS)]


def decoded(tables, plan, streams):
    coder, numbers = entropy.decoder(tables, streams), np.zeros(len(plan[0]), np.int64)
    describe(coder, *plan, numbers)
    entropy.check_ended(coder, streams)
    return numbers


def random_job(seed, count):
    rng = np.random.default_rng(seed)
    weights = rng.integers(0, 256, (CONTEXTS, entropy.TOKENS)) * (
        rng.random((CONTEXTS, entropy.TOKENS)) < 0.3
    )
    widths = rng.integers(1, 31, count) * (rng.random(count) < 0.2)
    numbers = rng.integers(0, 1 << np.where(widths, widths, rng.integers(0, 22, count)))
    plan = rng.integers(0, STREAMS * entropy.WAYS, count), rng.integers(0, CONTEXTS, count), widths
    return entropy.build_tables(weights.astype(np.uint8)), plan, numbers


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.integers(0, 2**32), st.integers(0, 400))
def test_any_numbers_come_back_under_any_tables(seed, count):
    tables, plan, numbers = random_job(seed, count)
    assert (tables.starts[:, -1] == 1 << 15).all()
    assert (np.diff(tables.starts.astype(int)) > 0).all()
    assert (decoded(tables, plan, encoded(tables, plan, numbers)[1]) == numbers).all()


def test_fitted_tables_come_within_one_percent_of_the_entropy():
    rng = np.random.default_rng(0)
    contexts = rng.integers(0, CONTEXTS, 60_000)
    numbers = np.minimum(rng.geometric(np.array([0.9, 0.5, 0.2])[contexts]) - 1, 31)
    plan = np.arange(len(numbers)) % (STREAMS * entropy.WAYS), contexts, np.zeros_like(contexts)
    blank = entropy.build_tables(np.zeros((CONTEXTS, entropy.TOKENS), np.uint8))
    counts = entropy.count_log(encoded(blank, plan, numbers)[0])
    assert (counts == np.bincount(contexts * 64 + numbers, minlength=CONTEXTS * 64).reshape(-1, 64)).all()

    tables = entropy.build_tables(entropy.weights_from_counts(counts))
    bits = 8 * sum(map(len, encoded(tables, plan, numbers)[1]))
    ideal = -np.log2(counts[contexts, numbers] / counts.sum(1)[contexts]).sum()
    assert ideal < bits < 1.01 * ideal
    assert bits == pytest.approx(tables.bits[contexts, numbers].sum(), rel=0.005)


def test_a_stream_cut_at_any_byte_is_refused():
    tables, plan, numbers = random_job(1, 60)
    first, second = encoded(tables, plan, numbers)[1]
    for length in range(len(first)):
        with pytest.raises(ValueError, match="entropy-coded"):
            decoded(tables, plan, [first[:length], second])
