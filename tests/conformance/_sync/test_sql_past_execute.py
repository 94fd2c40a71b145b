# Generated from ../_async/test_sql_past_execute.py by scripts/generate_sync.py.
"""Savepoints and conflicts count however the function's SQL reaches the database."""

from contextlib import suppress

import pytest

import onceward
from onceward.runtime.concurrency import settle
from tests.support import deliver


@pytest.fixture(autouse=True)
def orders(backend):
    backend.needs("savepoint statements")
    backend.create("orders")


@pytest.fixture
def on_postgresql(pair):
    if pair.store != "postgresql":
        pytest.skip("only PostgreSQL's transactions outlive a conflict")


def through_tx(tx, sql):
    return tx.execute(sql)


def on_driver(tx, sql):
    runner = tx.connection
    if not hasattr(runner, "execute"):
        runner = settle(runner.cursor())
    settle(runner.execute(sql))


@pytest.mark.parametrize(
    ("make", "undo"), [(on_driver, on_driver), (through_tx, on_driver), (on_driver, through_tx)]
)
def test_a_savepoint_on_the_driver_takes_its_messages(db, backend, url, make, undo):
    hooks = []

    def order(tx, number):
        backend.insert(tx, "orders", number)
        tx.enqueue("events", number, key="a")
        tx.after_commit(lambda: hooks.append(number))

    def work(tx):
        order(tx, 1)
        make(tx, "savepoint s")
        order(tx, 2)
        undo(tx, "rollback to savepoint s")
        order(tx, 3)

    db.run(work)
    assert backend.values("orders") == [m.payload for m in deliver(url)] == hooks == [1, 3]


@pytest.mark.usefixtures("on_postgresql")
@pytest.mark.parametrize("run", [through_tx, on_driver])
def test_a_conflict_that_is_caught_around_a_savepoint_replays(db, backend, run):
    backend.create("points", 0)
    attempts = []

    def award(tx):
        attempts.append(backend.read(tx, "points"))
        if len(attempts) == 1:
            backend.add_outside("points", 10)
        run(tx, "savepoint s")
        try:
            run(tx, "update points set n = n + 1")
        except Exception:
            with suppress(Exception):
                run(tx, "rollback to savepoint s")

    db.run(award, isolation="repeatable read")
    assert (attempts, backend.values("points")) == ([[0], [10]], [11])


@pytest.mark.usefixtures("on_postgresql")
@pytest.mark.parametrize("in_one_script", [False, True])
def test_a_conflict_after_a_commit_of_its_own_does_not(db, backend, in_one_script):
    steps = ["commit", "begin", "do $$ begin raise using errcode = '40001'; end $$"]

    def charge(tx):
        backend.insert(tx, "orders", 1)
        connection = tx.connection
        runner = connection if hasattr(connection, "execute") else connection.cursor()
        for sql in ["; ".join(steps)] if in_one_script else steps:
            settle(runner.execute(sql))

    with pytest.raises(onceward.TransactionEnded):
        db.run(charge, retry=onceward.retry(on=Exception, attempts=2))
    assert backend.values("orders") == [1]
