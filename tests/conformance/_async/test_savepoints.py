"""Part of a transaction can be undone or retried, and lost work is never reported as done."""

import itertools
from contextlib import suppress
from functools import partial

import pytest
from psycopg.sql import SQL, Identifier

import onceward
from onceward import backoff
from onceward.runtime.concurrency import async_settle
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
    async def order(tx, number):
        await backend.insert(tx, "orders", number)
        tx.enqueue("events", number, key="a")
        tx.after_commit(lambda: hooks.append(number))

    return order


def outcome(url, hooks):
    """The rows, the messages and the hooks, which must agree."""
    rows = backend_of(url).values("orders")
    assert rows == [message.payload for message in deliver(url)] == hooks
    return rows


async def test_a_savepoint_takes_its_messages_and_hooks_with_it(
    async_db, backend, url, order, hooks
):
    backend.needs("savepoints")

    async def work(tx):
        await order(tx, 1)
        async with tx.savepoint():
            await order(tx, 2)
            with suppress(Exception):
                async with tx.savepoint():
                    await order(tx, 3)
                    async with tx.savepoint():
                        await order(tx, 4)
                    await order(tx, 1)  # A duplicate.
            await order(tx, 5)

    await async_db.run(work)
    assert outcome(url, hooks) == [1, 2, 5]


async def test_so_does_a_savepoint_written_in_sql(async_db, backend, url, order, hooks):
    backend.needs("savepoint statements")

    async def work(tx):
        await order(tx, 1)
        await tx.execute("SAVEPOINT a")
        for number in (2, 3):
            await order(tx, number)
            await tx.execute("rollback to savepoint A")
        await order(tx, 4)
        await tx.execute("release savepoint a")

    await async_db.run(work)
    assert outcome(url, hooks) == [1, 4]


async def test_a_step_is_retried_without_the_rest(async_db, backend, url, order, hooks):
    backend.needs("savepoints")
    starts, numbers = [], itertools.count(2)

    async def flaky(tx):
        await order(tx, number := next(numbers))
        if number < 4:
            raise KeyError
        return number

    async def work(tx):
        starts.append(1)
        await order(tx, 1)
        return await tx.step(flaky, retry=onceward.retry(on=KeyError, backoff=backoff.fixed(0)))

    assert (await async_db.run(work), starts, outcome(url, hooks)) == (4, [1], [1, 4])


async def test_swallowing_an_error_that_aborted_the_transaction(
    async_db, backend, url, order, hooks
):
    attempts = itertools.count(1)

    async def work(tx):
        await order(tx, 1)
        if next(attempts) == 1:
            with suppress(Exception):
                await backend.abort(tx, "orders")
            with suppress(Exception):
                await backend.insert(tx, "orders", 2)

    if backend.aborts_by_deadlock:  # Which is replayed, even though the function caught it.
        await async_db.run(work)
        assert outcome(url, hooks) == [1]
    else:
        with pytest.raises(onceward.TransactionError, match="swallowed"):
            await async_db.run(work)
        assert outcome(url, hooks) == []


@pytest.mark.parametrize("sql", ["commit", " ROLLBACK work", "end"])
async def test_a_statement_that_would_end_the_transaction_is_refused(
    async_db, backend, url, order, sql
):
    backend.needs("sql")

    async def work(tx):
        await order(tx, 1)
        await tx.execute(sql)

    with pytest.raises(onceward.TransactionError, match="by itself"):
        await async_db.run(work)
    assert count(url, "orders") == 0


@pytest.mark.parametrize("then", ["return", "begin", "raise"])
@pytest.mark.parametrize("end", ["commit", "rollback"])
async def test_ending_it_through_the_driver_is_reported(
    async_db, backend, url, order, hooks, end, then
):
    backend.needs("sql")
    calls = []

    async def work(tx):
        calls.append(1)
        await order(tx, 1)
        connection = tx.connection
        # asyncpg has no such methods, and psycopg2 runs SQL only on a cursor.
        has_execute = hasattr(connection, "execute")
        execute = (connection if has_execute else await async_settle(connection.cursor())).execute
        await async_settle(getattr(connection, end, partial(execute, end))())
        if then == "begin":
            await async_settle(execute("begin"))
        if then == "raise":
            raise KeyError

    with pytest.raises(onceward.TransactionEnded):
        await async_db.run(work, retry=onceward.retry(on=Exception))
    assert (calls, hooks, deliver(url)) == ([1], [], [])
    assert count(url, "orders") == (end == "commit")


@pytest.mark.parametrize("spelling", ["comments", "quotes", "script", "composed", "bytes"])
async def test_a_rollback_is_followed_however_it_is_spelt(
    async_db, backend, url, order, hooks, spelling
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

    async def work(tx):
        await order(tx, 1)
        await tx.execute(first)
        await order(tx, 2)
        await tx.execute(second)
        await tx.execute(undo)

    await async_db.run(work)
    assert outcome(url, hooks) == [1]
