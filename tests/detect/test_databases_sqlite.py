"""The SQLite detector, judged on errors that a real database raises."""

import sqlite3
from contextlib import closing

import pytest

from onceward import OutcomeUnknown, detect
from onceward.detect.databases import Fault, sqlite_fault
from tests.detect.drivers import error_of


@pytest.fixture
def two_connections(tmp_path):
    def connect():
        return closing(sqlite3.connect(tmp_path / "db", timeout=0, isolation_level=None))

    with connect() as first, connect() as second:
        first.executescript("pragma journal_mode = wal; create table t (x)")
        yield first, second


@pytest.fixture
def busy(two_connections):
    first, second = two_connections
    first.execute("begin immediate")
    return error_of(second.execute, "begin immediate")


def test_a_busy_sqlite_is_a_conflict(busy):
    assert sqlite_fault(busy) is Fault.CONFLICT
    assert detect.sqlite(busy)
    assert not detect.postgresql(busy)


def test_a_stale_sqlite_snapshot_is_a_conflict(two_connections):
    first, second = two_connections
    first.executescript("begin; select * from t")
    second.execute("insert into t values (1)")
    assert sqlite_fault(error_of(first.execute, "insert into t values (2)")) is Fault.CONFLICT


def test_sqlite_errors_are_judged_by_code_not_text(two_connections):
    error = error_of(two_connections[0].execute, "select * from [database is locked]")
    assert sqlite_fault(error) is None


@pytest.mark.parametrize("link", ["__cause__", "orig"])
def test_a_wrapped_error_is_found_unless_its_outcome_is_unknown(busy, link):
    wrapper, unknown = RuntimeError(), OutcomeUnknown("token")
    setattr(wrapper, link, busy)
    setattr(unknown, link, busy)
    assert (sqlite_fault(wrapper), sqlite_fault(unknown)) == (Fault.CONFLICT, None)
