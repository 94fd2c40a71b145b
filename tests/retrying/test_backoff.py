from datetime import timedelta

import pytest

from onceward import ConfigurationError, backoff


@pytest.mark.parametrize(
    ("wait", "expected"),
    [
        (backoff.fixed(timedelta(seconds=2)), [2, 2, 2, 2]),
        (backoff.incremental(1, 2, cap=6), [1, 3, 5, 6]),
        (backoff.exponential(1, cap=6, jitter=False), [1, 2, 4, 6]),
        (backoff.exponential(1, cap=20, factor=3, jitter=False), [1, 3, 9, 20]),
    ],
)
def test_waits_grow_to_their_cap_and_stay_there(wait, expected):
    assert [wait(failures) for failures in (1, 2, 3, 4)] == expected
    assert wait(1_000_000) == expected[-1]


def test_jitter_spreads_waits_even_at_the_cap():
    waits = {backoff.exponential(1, cap=8)(20) for _ in range(100)}
    assert len(waits) > 50
    assert all(4 <= wait <= 8 for wait in waits)


@pytest.mark.parametrize("options", [{"initial": 0}, {"cap": 0.01}, {"factor": 0.5}])
def test_a_backoff_that_cannot_grow_is_refused(options):
    with pytest.raises(ConfigurationError, match=f"^{next(iter(options))}"):
        backoff.exponential(**options)
