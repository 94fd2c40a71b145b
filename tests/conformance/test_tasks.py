"""Tasks that share one transaction cannot silently undo each other's work."""

import asyncio
from contextlib import suppress

import pytest

import onceward
from tests.support import deliver


async def test_a_savepoint_that_undoes_another_tasks_work_fails_the_call(async_db, backend, url):
    backend.needs("savepoints")
    entered, written = asyncio.Event(), asyncio.Event()

    async def optional(tx):
        with suppress(KeyError):
            async with tx.savepoint():
                entered.set()
                await written.wait()
                raise KeyError

    async def required(tx):
        await entered.wait()
        tx.enqueue("events", 1)
        written.set()

    async def work(tx):
        await asyncio.gather(optional(tx), required(tx))

    with pytest.raises(onceward.TransactionError, match="another task"):
        await async_db.run(work)
    assert deliver(url) == []


async def test_tasks_started_inside_a_savepoint_roll_back_with_it(async_db, backend, url):
    backend.needs("savepoints")

    async def send(tx, number):
        tx.enqueue("events", number)

    async def work(tx):
        with suppress(KeyError):
            async with tx.savepoint():
                await asyncio.gather(send(tx, 1), send(tx, 2))
                raise KeyError
        await send(tx, 3)

    await async_db.run(work)
    assert [message.payload for message in deliver(url)] == [3]
