import threading

import pytest

from splatpack.errors import OptionError
from splatpack.runtime.resources import memory_budget, parse_size, resources, thread_count
from splatpack.runtime.threads import imap, parallel_map


@pytest.mark.parametrize(
    ("text", "size"),
    [(5000, 5000), ("5MB", 5 * 10**6), ("1.5 GiB", 3 << 29), ("2g", 2 * 10**9), ("1e3", 1000)],
)
def test_sizes(text, size):
    assert parse_size(text) == size


@pytest.mark.parametrize("text", ["", "0", "-5MB", "5,5MB", "MB", "nan", "inf", "5 parsecs", "9" * 400])
def test_what_is_no_size(text):
    with pytest.raises(OptionError, match="not a size"):
        parse_size(text)


def test_limits_nest_and_reach_the_pool():
    with resources(threads=3, memory="1GB"), resources(memory="2GB"):
        assert parallel_map(lambda _: (thread_count(), memory_budget()), range(4)) == [(3, 2 * 10**9)] * 4


def test_the_pool_keeps_order_reads_little_ahead_and_nests():
    taken = []

    def items():
        for number in range(100):
            taken.append(number)
            yield number

    with resources(threads=2):
        for number, result in enumerate(imap(lambda n: sum(parallel_map(abs, [n, -n])), items())):
            assert result == 2 * number and len(taken) <= number + 4


def test_no_task_outlives_a_failure():
    started, finished = threading.Event(), []

    def work(number):
        if number == 0:
            started.wait(10)
            raise KeyError
        started.set()
        threading.Event().wait(0.05)
        finished.append(number)

    with resources(threads=2), pytest.raises(KeyError):
        parallel_map(work, range(2))
    assert finished == [1]


def test_a_decimal_size_is_exact():
    assert [parse_size(f"{n // 10}.{n % 10}MB") for n in range(1, 999)] == [
        n * 100_000 for n in range(1, 999)
    ]
