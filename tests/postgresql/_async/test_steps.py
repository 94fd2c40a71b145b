"""A step is retried alone only where PostgreSQL has kept the transaction usable."""

from contextlib import suppress

import psycopg
import pytest

import onceward
from tests.support import query


@pytest.fixture
def url(postgres_url):
    query(postgres_url, "create table stock as select 0 as sold")
    return postgres_url


async def sell(tx):
    await tx.execute("update stock set sold = sold + 1")


async def test_a_lock_timeout_repeats_only_the_step(async_db, url):
    starts = []

    async def work(tx, policy):
        starts.append(1)
        await tx.execute("set local lock_timeout = 10")
        await tx.step(sell, retry=policy)

    with psycopg.connect(url) as other:
        other.execute("update stock set sold = 10")
        await async_db.run(work, onceward.retry(on=(), on_retry=lambda *_: other.commit()))
    assert (starts, query(url, "table stock")) == ([1], [(11,)])


async def test_a_conflict_replays_everything_even_if_it_is_caught(async_db, url):
    seen = []

    async def work(tx):
        seen.extend(await (await tx.execute("table stock")).fetchone())
        if seen == [0]:
            query(url, "update stock set sold = 10")
        with suppress(psycopg.Error):
            await tx.step(sell)

    await async_db.run(work, isolation="repeatable read")
    assert (seen, query(url, "table stock")) == ([0, 10], [(11,)])


async def test_enqueueing_inside_the_drivers_own_block_is_refused(async_db):
    async def work(tx):
        async with tx.connection.transaction():
            tx.enqueue("events", 1)

    with pytest.raises(onceward.TransactionError, match=r"tx\.savepoint"):
        await async_db.run(work)
