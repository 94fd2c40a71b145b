"""`at=`, `name=` and `cancel`, through `tx` and through `join`."""

from contextlib import suppress
from datetime import UTC, datetime, timedelta

import pytest

import onceward
from onceward import join
from onceward.testing import Clock, enqueued
from tests.conformance._async.lenders import AsyncLenders
from tests.support import count, deliver

HOUR = 3600


def waiting(url):
    with onceward.Database(url) as db:
        return [(message.queue, message.payload) for message in enqueued(db)]


def later(tx, payload, queue="events", **options):
    return tx.enqueue(queue, payload, delay=HOUR, **options)


async def test_a_name_replaces_its_queues_message_and_cancel_removes_it(async_db, url):
    await async_db.run(lambda tx: later(tx, 1, name="doc", key="a"))
    await async_db.run(lambda tx: later(tx, 2, "other", name="doc"))
    await async_db.run(lambda tx: later(tx, 3, name="Doc"))
    await async_db.run(lambda tx: [later(tx, n, name="doc", priority=n) for n in (4, 5)])
    assert [payload for _, payload in waiting(url)] == [2, 3, 5]

    async def cancel_twice(tx):
        return [await tx.cancel("events", name) for name in ("doc", "doc", "unknown")]

    async def cancel_and_fail(tx):
        assert await tx.cancel("events", "doc")
        later(tx, 6, name="Doc")
        raise KeyError

    with pytest.raises(KeyError):
        await async_db.run(cancel_and_fail)
    assert await async_db.run(cancel_twice) == [True, False, False]
    assert waiting(url) == [("other", 2), ("events", 3)]


@pytest.mark.by_url
async def test_an_operator_sees_a_delayed_messages_name(async_db, url):
    at = datetime.now(UTC) + timedelta(hours=1)
    options = [{"name": "Zoë"}, {"name": "other", "priority": 3}, {}]
    ids = await async_db.run(lambda tx: [tx.enqueue("events", 1, at=at, **o) for o in options])
    with onceward.Database(url) as db:
        names = [onceward.Admin(db).message("events", id).name for id in ids]
    assert names == ["Zoë", "other", None]


async def test_max_delay_starts_afresh_after_a_cancel_by_id(async_db, url):
    first = await async_db.run(lambda tx: later(tx, 1, name="Zoë", max_delay=HOUR))
    with onceward.Database(url) as db, Clock(db) as clock:
        clock.advance(HOUR / 2)

        async def cancel_and_enqueue(tx):
            assert await tx.cancel("events", first)
            return later(tx, 2, name="Zoë", max_delay=HOUR)

        second = await async_db.run(cancel_and_enqueue)
        due = onceward.Admin(db).message("events", second).next_attempt
    assert due > datetime.now(UTC) + timedelta(minutes=45)


async def test_an_id_cancels_only_a_delayed_message_of_that_queue(async_db, url):
    now, soon = await async_db.run(lambda tx: (tx.enqueue("events", 1), later(tx, 2)))
    async with async_db.reserve("events", 3, ttl=HOUR) as hold:

        async def cancel(tx):
            asked = [("other", soon), ("events", now), ("events", hold.id), ("events", soon)]
            return [await tx.cancel(*each) for each in asked]

        assert await async_db.run(cancel) == [False, False, False, True]
        assert waiting(url) == [("events", 1), ("events", 3)]


async def test_cancel_sees_the_transactions_own_messages(async_db, backend, url):
    async def work(tx):
        tx.enqueue("events", 1, key="a")
        first = later(tx, 2)
        later(tx, 3, name="doc")
        later(tx, 4, name="kept")
        if "savepoints" in backend.capabilities:
            with suppress(KeyError):
                async with tx.savepoint():
                    assert await tx.cancel("events", "kept")
                    raise KeyError
        cancelled = [await tx.cancel("events", name) for name in (first, "doc")]
        tx.enqueue("events", 5, key="a")
        return cancelled

    assert await async_db.run(work) == [True, True]
    assert [payload for _, payload in waiting(url)] == [1, 5, 4]


async def test_a_joined_transaction_replaces_and_cancels(async_db, pair, backend, url):
    lenders = AsyncLenders(async_db, pair, backend)
    async with lenders.transaction() as connection:
        for name in ("a", "b", "a"):
            await join(connection).enqueue("events", name, delay=HOUR, name=name)
        assert await join(connection).cancel("events", "b")
    with pytest.raises(KeyError):
        async with lenders.transaction() as connection:
            assert await join(connection).cancel("events", "a")
            raise KeyError
    assert waiting(url) == [("events", "a")]


@pytest.mark.by_url
async def test_a_message_that_has_fallen_due_is_left_alone(async_db, url):
    past = datetime(1999, 1, 1, tzinfo=UTC)
    first = await async_db.run(lambda tx: tx.enqueue("events", 1, at=past, name="doc"))
    for name in (first, "doc"):
        assert not await async_db.run(lambda tx, name: tx.cancel("events", name), name)
    await async_db.run(lambda tx: tx.enqueue("events", 2, at=past, name="doc"))
    await async_db.run(lambda tx: later(tx, 3, name="doc"))
    assert sorted(message.payload for message in deliver(url)) == [1, 2]
    assert count(url, "onceward_delayed") == 1


@pytest.mark.by_url
async def test_a_time_is_kept_whatever_its_zone_and_max_delay_bounds_a_debounce(async_db):
    admin = onceward.Admin(async_db)
    at = datetime.now().astimezone().replace(microsecond=250_000) + timedelta(days=400)
    for options in ({}, {"name": "doc"}, {"dedupe": "doc"}):
        id = await async_db.run(lambda tx, o=options: tx.enqueue("events", 1, at=at, **o))
        assert abs(admin.message("events", id).next_attempt - at) < timedelta(milliseconds=2)

    async def put_off(delay, max_delay):
        options = {"name": "debounced", "delay": delay, "max_delay": max_delay}
        id = await async_db.run(lambda tx: tx.enqueue("events", 1, **options))
        return admin.message("events", id).next_attempt

    first = await put_off(HOUR, 2 * HOUR)
    assert first < await put_off(HOUR + 60, 2 * HOUR) < first + timedelta(minutes=3)
    for _ in range(2):
        bounded = await put_off(5 * HOUR, 2 * HOUR) - first
        assert bounded.total_seconds() == pytest.approx(HOUR, abs=0.002)
    assert await put_off(5 * HOUR, None) > first + timedelta(hours=3)
