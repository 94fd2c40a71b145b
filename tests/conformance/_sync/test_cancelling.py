# Generated from ../_async/test_cancelling.py by scripts/generate_sync.py.
"""`at=`, `name=` and `cancel`, through `tx` and through `join`."""

from contextlib import suppress
from datetime import UTC, datetime, timedelta

import pytest

import onceward
from onceward import join
from onceward.testing import Clock, enqueued
from tests.conformance._sync.lenders import Lenders
from tests.support import count, deliver

HOUR = 3600


def waiting(url):
    with onceward.Database(url) as db:
        return [(message.queue, message.payload) for message in enqueued(db)]


def later(tx, payload, queue="events", **options):
    return tx.enqueue(queue, payload, delay=HOUR, **options)


def test_a_name_replaces_its_queues_message_and_cancel_removes_it(db, url):
    db.run(lambda tx: later(tx, 1, name="doc", key="a"))
    db.run(lambda tx: later(tx, 2, "other", name="doc"))
    db.run(lambda tx: later(tx, 3, name="Doc"))
    db.run(lambda tx: [later(tx, n, name="doc", priority=n) for n in (4, 5)])
    assert [payload for _, payload in waiting(url)] == [2, 3, 5]

    def cancel_twice(tx):
        return [tx.cancel("events", name) for name in ("doc", "doc", "unknown")]

    def cancel_and_fail(tx):
        assert tx.cancel("events", "doc")
        later(tx, 6, name="Doc")
        raise KeyError

    with pytest.raises(KeyError):
        db.run(cancel_and_fail)
    assert db.run(cancel_twice) == [True, False, False]
    assert waiting(url) == [("other", 2), ("events", 3)]


@pytest.mark.by_url
def test_an_operator_sees_a_delayed_messages_name(db, url):
    at = datetime.now(UTC) + timedelta(hours=1)
    options = [{"name": "Zoë"}, {"name": "other", "priority": 3}, {}]
    ids = db.run(lambda tx: [tx.enqueue("events", 1, at=at, **o) for o in options])
    with onceward.Database(url) as db:
        names = [onceward.Admin(db).message("events", id).name for id in ids]
    assert names == ["Zoë", "other", None]


def test_max_delay_starts_afresh_after_a_cancel_by_id(db, url):
    first = db.run(lambda tx: later(tx, 1, name="Zoë", max_delay=HOUR))
    with onceward.Database(url) as db, Clock(db) as clock:
        clock.advance(HOUR / 2)

        def cancel_and_enqueue(tx):
            assert tx.cancel("events", first)
            return later(tx, 2, name="Zoë", max_delay=HOUR)

        second = db.run(cancel_and_enqueue)
        due = onceward.Admin(db).message("events", second).next_attempt
    assert due > datetime.now(UTC) + timedelta(minutes=45)


def test_an_id_cancels_only_a_delayed_message_of_that_queue(db, url):
    now, soon = db.run(lambda tx: (tx.enqueue("events", 1), later(tx, 2)))
    with db.reserve("events", 3, ttl=HOUR) as hold:

        def cancel(tx):
            asked = [("other", soon), ("events", now), ("events", hold.id), ("events", soon)]
            return [tx.cancel(*each) for each in asked]

        assert db.run(cancel) == [False, False, False, True]
        assert waiting(url) == [("events", 1), ("events", 3)]


def test_cancel_sees_the_transactions_own_messages(db, backend, url):
    def work(tx):
        tx.enqueue("events", 1, key="a")
        first = later(tx, 2)
        later(tx, 3, name="doc")
        later(tx, 4, name="kept")
        if "savepoints" in backend.capabilities:
            with suppress(KeyError):
                with tx.savepoint():
                    assert tx.cancel("events", "kept")
                    raise KeyError
        cancelled = [tx.cancel("events", name) for name in (first, "doc")]
        tx.enqueue("events", 5, key="a")
        return cancelled

    assert db.run(work) == [True, True]
    assert [payload for _, payload in waiting(url)] == [1, 5, 4]


def test_a_joined_transaction_replaces_and_cancels(db, pair, backend, url):
    lenders = Lenders(db, pair, backend)
    with lenders.transaction() as connection:
        for name in ("a", "b", "a"):
            join(connection).enqueue("events", name, delay=HOUR, name=name)
        assert join(connection).cancel("events", "b")
    with pytest.raises(KeyError):
        with lenders.transaction() as connection:
            assert join(connection).cancel("events", "a")
            raise KeyError
    assert waiting(url) == [("events", "a")]


@pytest.mark.by_url
def test_a_message_that_has_fallen_due_is_left_alone(db, url):
    past = datetime(1999, 1, 1, tzinfo=UTC)
    first = db.run(lambda tx: tx.enqueue("events", 1, at=past, name="doc"))
    for name in (first, "doc"):
        assert not db.run(lambda tx, name: tx.cancel("events", name), name)
    db.run(lambda tx: tx.enqueue("events", 2, at=past, name="doc"))
    db.run(lambda tx: later(tx, 3, name="doc"))
    assert sorted(message.payload for message in deliver(url)) == [1, 2]
    assert count(url, "onceward_delayed") == 1


@pytest.mark.by_url
def test_a_time_is_kept_whatever_its_zone_and_max_delay_bounds_a_debounce(db):
    admin = onceward.Admin(db)
    at = datetime.now().astimezone().replace(microsecond=250_000) + timedelta(days=400)
    for options in ({}, {"name": "doc"}, {"dedupe": "doc"}):
        id = db.run(lambda tx, o=options: tx.enqueue("events", 1, at=at, **o))
        assert abs(admin.message("events", id).next_attempt - at) < timedelta(milliseconds=2)

    def put_off(delay, max_delay):
        options = {"name": "debounced", "delay": delay, "max_delay": max_delay}
        id = db.run(lambda tx: tx.enqueue("events", 1, **options))
        return admin.message("events", id).next_attempt

    first = put_off(HOUR, 2 * HOUR)
    assert first < put_off(HOUR + 60, 2 * HOUR) < first + timedelta(minutes=3)
    for _ in range(2):
        bounded = put_off(5 * HOUR, 2 * HOUR) - first
        assert bounded.total_seconds() == pytest.approx(HOUR, abs=0.002)
    assert put_off(5 * HOUR, None) > first + timedelta(hours=3)
