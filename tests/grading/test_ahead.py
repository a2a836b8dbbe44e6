"""A validation opens each sandbox during the run before it."""

import itertools
import queue
from contextlib import contextmanager

import pytest

from berbench.errors import InfrastructureError
from berbench.jobs.ahead import opening_ahead


def numbered(opened, closed, failing=()):
    numbers = itertools.count(1)

    @contextmanager
    def open_one():
        number = next(numbers)
        opened.put(number)
        if number in failing:
            raise InfrastructureError("no room")
        try:
            yield number
        finally:
            closed.append(number)

    return open_one


def test_the_next_opens_during_a_run_and_none_after_the_last():
    opened, closed = queue.Queue(), []

    with opening_ahead(numbered(opened, closed), expected=2) as open_next:
        with open_next() as first:
            assert [opened.get(timeout=60) for _ in range(2)] == [1, 2]
        assert closed == [first]
        with open_next() as second:
            assert second == 2

    assert opened.empty() and closed == [1, 2]


@pytest.mark.parametrize(("runs", "made"), [(0, 0), (1, 2), (3, 3), (5, 5)])
def test_each_run_has_its_own_and_all_are_closed_however_the_series_ends(runs, made):
    opened, closed, used = queue.Queue(), [], []

    with pytest.raises(LookupError), opening_ahead(numbered(opened, closed), 3) as open_next:
        for _ in range(runs):
            with open_next() as number:
                used.append(number)
        raise LookupError

    assert used == list(range(1, runs + 1))
    assert opened.qsize() == made and closed == list(range(1, made + 1))


def test_one_that_does_not_open_matters_only_to_the_run_that_needs_it():
    with opening_ahead(numbered(queue.Queue(), [], failing=[2]), 3) as open_next, open_next():
        pass

    with opening_ahead(numbered(queue.Queue(), [], failing=[2]), 3) as open_next:
        with open_next():
            pass
        with pytest.raises(InfrastructureError, match="no room"), open_next():
            pass
