"""`publish`, `subscribe` and `unsubscribe`, through `tx` and through `join`."""

from collections import defaultdict
from contextlib import suppress
from inspect import iscoroutinefunction

import pytest

import onceward
from onceward import join
from onceward.message.ids import origin
from onceward.testing import FaultProxy, enqueued
from tests.conformance._async.lenders import AsyncLenders
from tests.support import count


def messages(url):
    with onceward.Database(url) as db:
        return enqueued(db)


def waiting(url):
    queues = defaultdict(list)
    for message in messages(url):
        queues[message.queue].append(message.payload)
    return queues


def lent_by(db, pair, backend):
    """A function from `tx` to what `join` takes."""
    if pair.store == "mongodb":
        return lambda tx: tx.session
    return AsyncLenders(db, pair, backend).within


async def subscribe(tx, topic, *queues):
    return [await tx.subscribe(queue, topic) for queue in queues]


async def test_each_subscriber_gets_a_copy_in_its_place_or_none_does(async_db, backend, url):
    assert await async_db.run(subscribe, "orders", "a", "b", "a") == [True, True, False]

    async def work(tx):
        await tx.subscribe("c", "Orders")
        tx.enqueue("a", 1, key="k")
        tx.publish("orders", 2, key="k", headers={"by": "é"})
        if "savepoints" in backend.capabilities:
            with suppress(KeyError):
                async with tx.savepoint():
                    tx.publish("orders", "undone", key="k")
                    await tx.unsubscribe("b", "orders")
                    raise KeyError
        tx.enqueue("b", 3, key="k")
        assert [await tx.unsubscribe("a", "orders") for _ in range(2)] == [True, False]
        await tx.subscribe("c", "orders")
        tx.publish_many("orders", [4, 5], key="k")

    def fail(tx):
        tx.publish("orders", "undone")
        raise KeyError

    await async_db.run(work)
    with pytest.raises(KeyError):
        await async_db.run(fail)
    assert waiting(url) == {"a": [1, 2], "b": [2, 3, 4, 5], "c": [4, 5]}
    stored = messages(url)
    assert len({message.id for message in stored}) == 8
    assert len({(message.key, origin(message.id).lane) for message in stored}) == 1
    assert [m.headers for m in stored if m.payload == 2] == [{"by": "é", "topic": "orders"}] * 2


async def test_a_joined_transaction_publishes_and_subscribes(async_db, pair, backend, url):
    lenders = AsyncLenders(async_db, pair, backend)
    async with lenders.transaction() as connection:
        await join(connection).publish("orders", "unheard")
        await subscribe(join(connection), "orders", "a", "b")
        await join(connection).publish_many("orders", [1, 1, 2], dedupe=str)
        assert await join(connection).unsubscribe("b", "orders")
        await join(connection).publish("orders", 3, delay=3600)
    with pytest.raises(KeyError):
        async with lenders.transaction() as connection:
            await join(connection).publish("orders", "undone")
            raise KeyError
    assert waiting(url) == {"a": [1, 2, 3], "b": [1, 2]}
    assert (count(url, "onceward_unheard"), count(url, "onceward_delayed")) == (1, 1)


async def test_tx_and_join_keep_one_order(async_db, pair, backend, url):
    within = lent_by(async_db, pair, backend)

    async def work(tx):
        await tx.subscribe("a", "orders")
        tx.publish("orders", 1, key="k")
        await join(within(tx)).enqueue("a", 2, key="k")
        tx.enqueue("a", 3, key="k")
        await join(within(tx)).publish("orders", 4, key="k")

    await async_db.run(work)
    assert waiting(url) == {"a": [1, 2, 3, 4]}


@pytest.mark.by_url
async def test_dedupe_keys_belong_to_the_topic(async_db, url):
    async def work(tx):
        for topic in "placed", "paid":
            await subscribe(tx, topic, "a", "paid")
        tx.enqueue("paid", "own", dedupe=7)
        tx.publish("placed", "placed", dedupe=7)
        tx.publish("paid", "paid", dedupe=7)
        tx.publish("paid", "repeat", dedupe=7)

    await async_db.run(work)
    await async_db.run(lambda tx: tx.publish_many("paid", [7, 8], dedupe=str, delay=3600))
    assert waiting(url) == {"a": ["placed", "paid", 8], "paid": ["own", "placed", "paid", 8]}


async def test_ten_queues_take_no_more_round_trips_than_one(
    async_db, async_open_db, pair, backend, url, monkeypatch
):
    if pair.store == "sqlite":
        pytest.skip("SQLite has no round trips")
    monkeypatch.setattr("onceward.transactions.outbox._WAKE_INTERVAL", -1)
    await async_db.run(subscribe, "one", "q")
    await async_db.run(subscribe, "ten", *(f"q{n}" for n in range(10)))

    def plain(tx, topic):
        tx.publish(topic, 1, key="k")

    def with_options(tx, topic):
        tx.publish_many(topic, [1, 2], dedupe=lambda _: next(numbers), delay=3600, priority=1)

    async def joined(tx, topic):
        await join(lent_by(db, pair, backend)(tx)).publish(topic, 1)

    numbers = iter(range(1000))
    # Elsewhere, an async `tx.connection` is a sync driver's.
    joins = pair.store in ("postgresql", "mongodb") or not iscoroutinefunction(joined)
    ways = [plain, with_options, *[joined] * joins]
    with FaultProxy(url) as proxy:
        async with async_open_db(proxy.url) as db:

            async def steps(way, topic):
                before = proxy.steps
                await db.run(way, topic)
                return proxy.steps - before

            for way in ways:
                await db.run(way, "one")  # It may inherit a connection that the next ones will not.
                # The fewest of several, since a connection has steps of its own now and then.
                taken = {t: min([await steps(way, t) for _ in range(3)]) for t in ("one", "ten")}
                assert 0 < taken["ten"] <= taken["one"], way.__name__
    assert count(url, "onceward_delayed") == 2 * (1 + 3 * 11)
