# Generated from ../_async/test_topics.py by scripts/generate_sync.py.
"""`publish`, `subscribe` and `unsubscribe`, through `tx` and through `join`."""

from collections import defaultdict
from contextlib import suppress
from inspect import iscoroutinefunction

import pytest

import onceward
from onceward import join
from onceward.message.ids import origin
from onceward.testing import FaultProxy, enqueued
from tests.conformance._sync.lenders import Lenders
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
    return Lenders(db, pair, backend).within


def subscribe(tx, topic, *queues):
    return [tx.subscribe(queue, topic) for queue in queues]


def test_each_subscriber_gets_a_copy_in_its_place_or_none_does(db, backend, url):
    assert db.run(subscribe, "orders", "a", "b", "a") == [True, True, False]

    def work(tx):
        tx.subscribe("c", "Orders")
        tx.enqueue("a", 1, key="k")
        tx.publish("orders", 2, key="k", headers={"by": "é"})
        if "savepoints" in backend.capabilities:
            with suppress(KeyError):
                with tx.savepoint():
                    tx.publish("orders", "undone", key="k")
                    tx.unsubscribe("b", "orders")
                    raise KeyError
        tx.enqueue("b", 3, key="k")
        assert [tx.unsubscribe("a", "orders") for _ in range(2)] == [True, False]
        tx.subscribe("c", "orders")
        tx.publish_many("orders", [4, 5], key="k")

    def fail(tx):
        tx.publish("orders", "undone")
        raise KeyError

    db.run(work)
    with pytest.raises(KeyError):
        db.run(fail)
    assert waiting(url) == {"a": [1, 2], "b": [2, 3, 4, 5], "c": [4, 5]}
    stored = messages(url)
    assert len({message.id for message in stored}) == 8
    assert len({(message.key, origin(message.id).lane) for message in stored}) == 1
    assert [m.headers for m in stored if m.payload == 2] == [{"by": "é", "topic": "orders"}] * 2


def test_a_joined_transaction_publishes_and_subscribes(db, pair, backend, url):
    lenders = Lenders(db, pair, backend)
    with lenders.transaction() as connection:
        join(connection).publish("orders", "unheard")
        subscribe(join(connection), "orders", "a", "b")
        join(connection).publish_many("orders", [1, 1, 2], dedupe=str)
        assert join(connection).unsubscribe("b", "orders")
        join(connection).publish("orders", 3, delay=3600)
    with pytest.raises(KeyError):
        with lenders.transaction() as connection:
            join(connection).publish("orders", "undone")
            raise KeyError
    assert waiting(url) == {"a": [1, 2, 3], "b": [1, 2]}
    assert (count(url, "onceward_unheard"), count(url, "onceward_delayed")) == (1, 1)


def test_tx_and_join_keep_one_order(db, pair, backend, url):
    within = lent_by(db, pair, backend)

    def work(tx):
        tx.subscribe("a", "orders")
        tx.publish("orders", 1, key="k")
        join(within(tx)).enqueue("a", 2, key="k")
        tx.enqueue("a", 3, key="k")
        join(within(tx)).publish("orders", 4, key="k")

    db.run(work)
    assert waiting(url) == {"a": [1, 2, 3, 4]}


@pytest.mark.by_url
def test_dedupe_keys_belong_to_the_topic(db, url):
    def work(tx):
        for topic in "placed", "paid":
            subscribe(tx, topic, "a", "paid")
        tx.enqueue("paid", "own", dedupe=7)
        tx.publish("placed", "placed", dedupe=7)
        tx.publish("paid", "paid", dedupe=7)
        tx.publish("paid", "repeat", dedupe=7)

    db.run(work)
    db.run(lambda tx: tx.publish_many("paid", [7, 8], dedupe=str, delay=3600))
    assert waiting(url) == {"a": ["placed", "paid", 8], "paid": ["own", "placed", "paid", 8]}


def test_ten_queues_take_no_more_round_trips_than_one(
    db, open_db, pair, backend, url, monkeypatch
):
    if pair.store == "sqlite":
        pytest.skip("SQLite has no round trips")
    monkeypatch.setattr("onceward.transactions.outbox._WAKE_INTERVAL", -1)
    db.run(subscribe, "one", "q")
    db.run(subscribe, "ten", *(f"q{n}" for n in range(10)))

    def plain(tx, topic):
        tx.publish(topic, 1, key="k")

    def with_options(tx, topic):
        tx.publish_many(topic, [1, 2], dedupe=lambda _: next(numbers), delay=3600, priority=1)

    def joined(tx, topic):
        join(lent_by(db, pair, backend)(tx)).publish(topic, 1)

    numbers = iter(range(1000))
    # Elsewhere, an async `tx.connection` is a sync driver's.
    joins = pair.store in ("postgresql", "mongodb") or not iscoroutinefunction(joined)
    ways = [plain, with_options, *[joined] * joins]
    with FaultProxy(url) as proxy:
        with open_db(proxy.url) as db:

            def steps(way, topic):
                before = proxy.steps
                db.run(way, topic)
                return proxy.steps - before

            for way in ways:
                db.run(way, "one")  # It may inherit a connection that the next ones will not.
                # The fewest of several, since a connection has steps of its own now and then.
                taken = {t: min([steps(way, t) for _ in range(3)]) for t in ("one", "ten")}
                assert 0 < taken["ten"] <= taken["one"], way.__name__
    assert count(url, "onceward_delayed") == 2 * (1 + 3 * 11)
