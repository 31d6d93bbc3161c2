import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from splatpack import OptionError, resources
from splatpack.runtime.spill import RecordTable
from splatpack.runtime.threads import imap


def key(records):
    return records[:, :8].copy().view(np.uint64)[:, 0]


def make_records(count, distinct, seed=0):
    rng = np.random.default_rng(seed)
    records = rng.integers(0, 256, (count, 13), np.uint8)
    records[:, :8] = rng.integers(0, distinct, (count, 1), np.uint64).view(np.uint8)
    return records


def filled(records, expected=0):
    table = RecordTable(records.shape[1], expected)
    for block in np.array_split(records, 7):
        table.append(block)
    return table


def joined(parts, rows):
    blocks = list(imap(lambda part: part(), parts))
    assert all(len(block) == rows for block in blocks[:-1])
    return np.concatenate([np.empty((0, 13), np.uint8), *blocks])


@settings(derandomize=True, deadline=None, max_examples=40)
@given(
    count=st.sampled_from([0, 1, 1023, 1025, 20_000]),
    distinct=st.sampled_from([1, 3, 2**64 - 1]),
    rows=st.sampled_from([256, 999, 50_000]),
    memory=st.sampled_from(["10KB", "2MB", "4GB"]),
    announced=st.booleans(),
)
def test_rows_come_back_the_same_at_any_memory_limit(count, distinct, rows, memory, announced):
    records = make_records(count, distinct)
    with resources(memory=memory), filled(records, count * announced) as table:
        assert np.array_equal(joined(table.parts(rows), rows), records)
        for _ in range(2):
            in_order = joined(table.sorted_parts(key, rows), rows)
            assert np.array_equal(in_order, records[np.argsort(key(records), kind="stable")])
        assert np.array_equal(table.sample(100), records[:: max(1, -(-count // 100))])


def test_tables_share_one_budget_and_leave_no_files(tmp_path):
    records = make_records(2000, 5)
    with resources(memory="1MB", scratch=tmp_path):
        with filled(records, 2000) as first, filled(records, 2000) as second:
            assert (first.spilled, second.spilled) == (False, True)
        with filled(records, 2000) as third:
            assert not third.spilled
    assert not list(tmp_path.iterdir())


def test_equal_keys_do_not_pile_up_in_one_bucket():
    with resources(memory="10KB"), filled(make_records(50_000, 1)) as table:
        held = [len(records) for part in table.sorted_parts(key, 256) for records, _ in part.args[0]]
    assert max(held) < 3000


def test_rows_of_the_wrong_width_are_refused():
    with RecordTable(4) as table, pytest.raises(OptionError):
        table.append(np.zeros((3, 1), np.uint8))
