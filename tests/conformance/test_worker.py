"""What a worker promises on every database."""

import asyncio
import threading
from collections import defaultdict

import pytest

import onceward
from onceward import Admin, Worker, backoff
from onceward.admin import QueueStatus
from onceward.message import outgoing
from tests.crew import overflow
from tests.support import deliver, running, wait_until

AT_ONCE = onceward.retry(on=Exception, attempts=3, backoff=backoff.fixed(0))


def enqueue(db, *names):
    """Enqueue messages such as "A1", whose key is their first letter."""
    db.run(lambda tx: tx.enqueue_many("events", names, key=lambda name: name[0]))


def status(db):
    return Admin(db).status()["events"]


@pytest.mark.by_url
@pytest.mark.parametrize("keys", [1, 10, 5000])
def test_each_key_is_delivered_whole_and_in_order(db, backend, url, keys):
    total = backend.scaled(40_000)
    keys = min(keys, total)
    db.run(lambda tx: tx.enqueue_many("events", range(total), key=lambda n: n % keys))
    by_key = defaultdict(list)
    for message in deliver(url):
        by_key[int(message.key)].append(message.payload)
    assert by_key == {key: list(range(key, total, keys)) for key in range(keys)}
    assert status(db) == QueueStatus()


def test_a_retry_keeps_its_id_and_its_place(db):
    enqueue(db, "A1", "A2", "A3")
    worker, seen = Worker(db), []

    @worker.handler("events", retry=AT_ONCE)
    def handle(message):
        seen.append(message)
        if message.payload == "A2" and message.attempt < 3:
            raise OSError

    worker.run(until_idle=True)
    calls = [(message.payload, message.attempt) for message in seen]
    assert calls == [("A1", 1), ("A2", 1), ("A2", 2), ("A2", 3), ("A3", 1)]
    assert len({message.id for message in seen}) == 3


@pytest.mark.by_url
def test_a_wait_is_stored_and_outlives_its_worker(db, url):
    enqueue(db, "A1", "A2", "B1")
    worker = Worker(db)
    in_an_hour = onceward.retry(on=Exception, backoff=backoff.fixed(3600))
    worker.handler("events", retry=in_an_hour)(lambda message: 1 / (message.payload != "A1"))
    worker.run(until_idle=True)

    enqueue(db, "A3", "B2")
    assert [message.payload for message in deliver(url)] == ["B2"]
    assert status(db) == QueueStatus(retrying=1, blocked=2)


@pytest.mark.by_url
@pytest.mark.parametrize(("error", "calls"), [(OSError, 3), (onceward.Reject, 1), (SystemExit, 1)])
def test_a_dead_message_holds_its_key_and_no_other(db, error, calls):
    enqueue(db, "A1", "A2", "B1")
    worker, seen = Worker(db), []

    @worker.handler("events", retry=AT_ONCE)
    def handle(message):
        seen.append(message.payload)
        if message.payload == "A1":
            raise error

    worker.run(until_idle=True)
    assert sorted(seen) == ["A1"] * calls + ["B1"]
    assert status(db) == QueueStatus(dead=1, blocked=1)


@pytest.mark.by_url
def test_messages_with_no_key_hold_up_nothing(db):
    db.run(lambda tx: tx.enqueue_many("events", range(300)))
    worker, seen = Worker(db), set()

    @worker.handler("events", retry=AT_ONCE)
    def handle(message):
        if message.payload % 3 == 0 or (message.payload % 3 == 1 and message.attempt == 1):
            raise OSError
        seen.add(message.payload)

    worker.run(until_idle=True)
    assert seen == {n for n in range(300) if n % 3}
    assert status(db) == QueueStatus(dead=100)


@pytest.mark.by_url
def test_a_slow_key_with_a_long_backlog_holds_up_only_itself(db, backend, monkeypatch):
    backlog = overflow(backend, monkeypatch.setattr)
    # The keys share a lane, so the quick message is behind all the slow ones.
    slow, quick = next(
        ("slow", key)
        for key in map(str, range(1000))
        if outgoing.one("q", 0, key).lanes == outgoing.one("q", 0, "slow").lanes
    )
    db.run(lambda tx: tx.enqueue_many("events", range(backlog), key=slow))
    db.run(lambda tx: tx.enqueue("events", "quick", key=quick))
    worker, seen, quick_ran = Worker(db), [], threading.Event()

    @worker.handler("events")
    def handle(message):
        if message.key == quick:
            quick_ran.set()
        elif quick_ran.wait(20):
            seen.append(message.payload)

    worker.run(until_idle=True)
    assert seen == list(range(backlog))


def test_async_handlers_run_side_by_side(db):
    enqueue(db, "A1", "B1", "C1")
    worker, barrier, seen = Worker(db), asyncio.Barrier(3), []

    @worker.handler("events", concurrency=3)
    async def handle(message):
        await barrier.wait()
        seen.append(message.payload)

    worker.run(until_idle=True)
    assert sorted(seen) == ["A1", "B1", "C1"]


def test_a_coroutine_that_nothing_would_await_is_not_a_delivery(db):
    enqueue(db, "A1")
    worker = Worker(db)
    worker.handler("events", retry=AT_ONCE)(lambda message: asyncio.sleep(0))
    worker.run(until_idle=True)
    assert status(db) == QueueStatus(dead=1)


def test_a_running_worker_picks_up_new_messages(db):
    worker, seen = Worker(db), []
    worker.handler("events")(lambda message: seen.append(message.payload))
    with running(worker):
        for n in range(5):
            enqueue(db, f"A{n}")
            wait_until(lambda n=n: len(seen) > n)
    assert seen == ["A0", "A1", "A2", "A3", "A4"]


def test_until_idle_waits_for_what_handlers_enqueue(db):
    db.run(lambda tx: tx.enqueue("first", "A1"))
    worker, seen = Worker(db), []
    worker.handler("first")(lambda message: enqueue(db, message.payload))
    worker.handler("events")(lambda message: seen.append(message.payload))
    worker.run(until_idle=True)
    assert seen == ["A1"]


def test_large_payloads_arrive_whole_and_in_order(db, url):
    limit = db._store.max_payload or db.run(lambda tx: tx._connection.max_payload)
    large = min(20_000_000, (limit or 20_000_002) - 2)
    payloads = [str(n) * size for n, size in enumerate([10, 3000, large, 5, large, 9])]
    db.run(lambda tx: tx.enqueue_many("events", payloads, key="A"))
    assert [message.payload for message in deliver(url)] == payloads


def test_a_worker_on_an_unmigrated_database_says_so(open_db, url):
    with open_db(url) as db, pytest.raises(onceward.SchemaError, match="migrate"):
        deliver(db)
