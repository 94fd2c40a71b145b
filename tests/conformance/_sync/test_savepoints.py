# Generated from ../_async/test_savepoints.py by scripts/generate_sync.py.
"""Part of a transaction can be undone or retried, and lost work is never reported as done."""

import itertools
from contextlib import suppress
from functools import partial

import pytest
from psycopg.sql import SQL, Identifier

import onceward
from onceward import backoff
from onceward.runtime.concurrency import settle
from tests.backends import backend_of
from tests.support import count, deliver


@pytest.fixture(autouse=True)
def orders(backend):
    backend.create("orders", unique=True)


@pytest.fixture
def hooks():
    return []


@pytest.fixture
def order(backend, hooks):
    def order(tx, number):
        backend.insert(tx, "orders", number)
        tx.enqueue("events", number, key="a")
        tx.after_commit(lambda: hooks.append(number))

    return order


def outcome(url, hooks):
    """The rows, the messages and the hooks, which must agree."""
    rows = backend_of(url).values("orders")
    assert rows == [message.payload for message in deliver(url)] == hooks
    return rows


def test_a_savepoint_takes_its_messages_and_hooks_with_it(
    db, backend, url, order, hooks
):
    backend.needs("savepoints")

    def work(tx):
        order(tx, 1)
        with tx.savepoint():
            order(tx, 2)
            with suppress(Exception):
                with tx.savepoint():
                    order(tx, 3)
                    with tx.savepoint():
                        order(tx, 4)
                    order(tx, 1)  # A duplicate.
            order(tx, 5)

    db.run(work)
    assert outcome(url, hooks) == [1, 2, 5]


def test_so_does_a_savepoint_written_in_sql(db, backend, url, order, hooks):
    backend.needs("savepoint statements")

    def work(tx):
        order(tx, 1)
        tx.execute("SAVEPOINT a")
        for number in (2, 3):
            order(tx, number)
            tx.execute("rollback to savepoint A")
        order(tx, 4)
        tx.execute("release savepoint a")

    db.run(work)
    assert outcome(url, hooks) == [1, 4]


def test_a_step_is_retried_without_the_rest(db, backend, url, order, hooks):
    backend.needs("savepoints")
    starts, numbers = [], itertools.count(2)

    def flaky(tx):
        order(tx, number := next(numbers))
        if number < 4:
            raise KeyError
        return number

    def work(tx):
        starts.append(1)
        order(tx, 1)
        return tx.step(flaky, retry=onceward.retry(on=KeyError, backoff=backoff.fixed(0)))

    assert (db.run(work), starts, outcome(url, hooks)) == (4, [1], [1, 4])


def test_swallowing_an_error_that_aborted_the_transaction(
    db, backend, url, order, hooks
):
    attempts = itertools.count(1)

    def work(tx):
        order(tx, 1)
        if next(attempts) == 1:
            with suppress(Exception):
                backend.abort(tx, "orders")
            with suppress(Exception):
                backend.insert(tx, "orders", 2)

    if backend.aborts_by_deadlock:  # Which is replayed, even though the function caught it.
        db.run(work)
        assert outcome(url, hooks) == [1]
    else:
        with pytest.raises(onceward.TransactionError, match="swallowed"):
            db.run(work)
        assert outcome(url, hooks) == []


@pytest.mark.parametrize("sql", ["commit", " ROLLBACK work", "end"])
def test_a_statement_that_would_end_the_transaction_is_refused(
    db, backend, url, order, sql
):
    backend.needs("sql")

    def work(tx):
        order(tx, 1)
        tx.execute(sql)

    with pytest.raises(onceward.TransactionError, match="by itself"):
        db.run(work)
    assert count(url, "orders") == 0


@pytest.mark.parametrize("then", ["return", "begin", "raise"])
@pytest.mark.parametrize("end", ["commit", "rollback"])
def test_ending_it_through_the_driver_is_reported(
    db, backend, url, order, hooks, end, then
):
    backend.needs("sql")
    calls = []

    def work(tx):
        calls.append(1)
        order(tx, 1)
        connection = tx.connection
        # asyncpg has no such methods, and psycopg2 runs SQL only on a cursor.
        has_execute = hasattr(connection, "execute")
        execute = (connection if has_execute else settle(connection.cursor())).execute
        settle(getattr(connection, end, partial(execute, end))())
        if then == "begin":
            settle(execute("begin"))
        if then == "raise":
            raise KeyError

    with pytest.raises(onceward.TransactionEnded):
        db.run(work, retry=onceward.retry(on=Exception))
    assert (calls, hooks, deliver(url)) == ([1], [], [])
    assert count(url, "orders") == (end == "commit")


@pytest.mark.parametrize("spelling", ["comments", "quotes", "script", "composed", "bytes"])
def test_a_rollback_is_followed_however_it_is_spelt(
    db, backend, url, order, hooks, spelling
):
    backend.needs("savepoint statements")
    if spelling not in ("comments", "quotes"):
        backend.needs("scripts" if spelling == "script" else "composed SQL")
    first, second, undo = {
        "comments": ("-- why\nsavepoint a", "select '; savepoint a'", "/* ; */ rollback to a;"),
        "quotes": ('savepoint "a-1"', 'savepoint "a-2"', 'rollback to "a-1"'),
        "script": ("select 1; savepoint a", "select $$; savepoint a;$$", "select 1; rollback to a"),
        "composed": (SQL("savepoint a"), "select 1", SQL("rollback to {}").format(Identifier("a"))),
        "bytes": (b"savepoint a", "select 1", b"rollback to a"),
    }[spelling]
    if url.startswith("mysql"):
        first, second, undo = (f"# why\n{sql}".replace('"', "`") for sql in (first, second, undo))

    def work(tx):
        order(tx, 1)
        tx.execute(first)
        order(tx, 2)
        tx.execute(second)
        tx.execute(undo)

    db.run(work)
    assert outcome(url, hooks) == [1]
