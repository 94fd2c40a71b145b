"""A cancelled call stops its work on the server, and is never replayed."""

import asyncio

import pytest

import onceward
from onceward.testing import Cut, FaultProxy
from tests.support import count, query, wait_until

ALWAYS = onceward.retry(on=Exception, attempts=3)
SLEEPERS = "pg_stat_activity where wait_event = 'PgSleep' and datname = current_database()"


@pytest.fixture
def url(postgres_url):
    query(postgres_url, "create table orders (id int)")
    return postgres_url


async def cancel_when(condition, call):
    task = asyncio.create_task(call)
    await asyncio.to_thread(wait_until, condition)
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task


async def test_cancelling_a_statement_stops_it_and_frees_the_connection(db, url):
    attempts = []

    async def work(tx):
        attempts.append(await tx.execute("insert into orders values (1)"))
        await tx.execute("select pg_sleep(60)")

    async with onceward.AsyncDatabase(url, pool_size=1, retry=ALWAYS) as database:
        await cancel_when(lambda: count(url, SLEEPERS), database.run(work))
        wait_until(lambda: not count(url, SLEEPERS))
        await database.run(lambda tx: tx.execute("insert into orders values (2)"))
    assert len(attempts) == 1
    assert query(url, "table orders") == [(2,)]


async def test_cancelling_a_commit_does_not_repeat_it(db, url):
    with FaultProxy(url) as proxy:
        async with onceward.AsyncDatabase(proxy.url, retry=ALWAYS) as database:
            proxy.cut(Cut.STALL_AFTER, matching=b"COMMIT\0")
            call = database.run(lambda tx: tx.execute("insert into orders values (1)"))
            await cancel_when(lambda: count(url, "orders"), call)
    assert count(url, "orders") == 1
