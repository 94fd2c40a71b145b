"""Helpers that every test may use."""

import os
import time

import pytest


def wait_until(predicate, timeout=10):
    """Return the predicate's first true result, or fail the test after `timeout` seconds."""
    deadline = time.monotonic() + timeout
    while not (result := predicate()):
        if time.monotonic() > deadline:
            pytest.fail(f"{predicate.__qualname__} was still {result!r} after {timeout} s")
        time.sleep(0.005)
    return result


def skip_for_missing(reason):
    """Skip the test, or fail it where nothing may be missing."""
    if os.environ.get("ONCEWARD_TEST_NO_SKIP") == "1":
        pytest.fail(reason, pytrace=False)
    pytest.skip(reason)
