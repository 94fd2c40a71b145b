"""Savepoints and conflicts count however the function's SQL reaches the database."""

from contextlib import suppress

import pytest

import onceward
from onceward.runtime.concurrency import async_settle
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


async def on_driver(tx, sql):
    runner = tx.connection
    if not hasattr(runner, "execute"):
        runner = await async_settle(runner.cursor())
    await async_settle(runner.execute(sql))


@pytest.mark.parametrize(
    ("make", "undo"), [(on_driver, on_driver), (through_tx, on_driver), (on_driver, through_tx)]
)
async def test_a_savepoint_on_the_driver_takes_its_messages(async_db, backend, url, make, undo):
    hooks = []

    async def order(tx, number):
        await backend.insert(tx, "orders", number)
        tx.enqueue("events", number, key="a")
        tx.after_commit(lambda: hooks.append(number))

    async def work(tx):
        await order(tx, 1)
        await make(tx, "savepoint s")
        await order(tx, 2)
        await undo(tx, "rollback to savepoint s")
        await order(tx, 3)

    await async_db.run(work)
    assert backend.values("orders") == [m.payload for m in deliver(url)] == hooks == [1, 3]


@pytest.mark.usefixtures("on_postgresql")
@pytest.mark.parametrize("run", [through_tx, on_driver])
async def test_a_conflict_that_is_caught_around_a_savepoint_replays(async_db, backend, run):
    backend.create("points", 0)
    attempts = []

    async def award(tx):
        attempts.append(await backend.async_read(tx, "points"))
        if len(attempts) == 1:
            backend.add_outside("points", 10)
        await run(tx, "savepoint s")
        try:
            await run(tx, "update points set n = n + 1")
        except Exception:
            with suppress(Exception):
                await run(tx, "rollback to savepoint s")

    await async_db.run(award, isolation="repeatable read")
    assert (attempts, backend.values("points")) == ([[0], [10]], [11])


@pytest.mark.usefixtures("on_postgresql")
@pytest.mark.parametrize("in_one_script", [False, True])
async def test_a_conflict_after_a_commit_of_its_own_does_not(async_db, backend, in_one_script):
    steps = ["commit", "begin", "do $$ begin raise using errcode = '40001'; end $$"]

    async def charge(tx):
        await backend.insert(tx, "orders", 1)
        connection = tx.connection
        runner = connection if hasattr(connection, "execute") else connection.cursor()
        for sql in ["; ".join(steps)] if in_one_script else steps:
            await async_settle(runner.execute(sql))

    with pytest.raises(onceward.TransactionEnded):
        await async_db.run(charge, retry=onceward.retry(on=Exception, attempts=2))
    assert backend.values("orders") == [1]
