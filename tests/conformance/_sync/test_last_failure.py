# Generated from ../_async/test_last_failure.py by scripts/generate_sync.py.
"""An on_dead function's writes and its message's removal commit together, and the key goes on."""

import pytest

import onceward
from onceward import Admin, Reject, Worker, backoff
from onceward.admin import QueueStatus
from onceward.events import listen
from onceward.testing import enqueued
from tests.support import work_until_idle

TWICE = onceward.retry(on=OSError, attempts=2, backoff=backoff.fixed(0))


def test_the_function_takes_what_would_die_unless_it_fails_too(db, backend):
    backend.create("ledger")
    # In its lane, after its retries, when parked, and with a function that fails.
    fates = {1: Reject("no"), 3: OSError("down"), 4: SystemExit(), 6: Reject("never")}
    db.run(lambda tx: tx.enqueue_many("events", range(8), key="a"))
    db.run(lambda tx: tx.enqueue("quick", 9))
    seen, events = [], []

    def handle(message):
        if message.payload in fates:
            raise fates[message.payload]
        seen.append(message.payload)

    def give_up(tx, message, error):
        backend.insert(tx, "ledger", message.payload)
        seen.append((message.payload, message.attempt, error))
        if message.payload == 6:
            raise LookupError("nor this")

    def refuse(tx, message):
        backend.insert(tx, "ledger", message.payload)
        raise Reject

    worker = Worker(db)
    worker.handler("events", retry=TWICE, on_dead=give_up)(handle)
    worker.handler(
        "quick", transactional=True, on_dead=lambda tx, m, error: tx.enqueue("refunds", m.payload)
    )(refuse)
    with listen(lambda name, fields: events.append((name, fields.get("queue")))):
        work_until_idle(worker)

    assert seen == [0, (1, 1, fates[1]), 2, (3, 2, fates[3]), (4, 1, fates[4]), 5, (6, 1, fates[6])]
    assert sorted(backend.values("ledger")) == [1, 3, 4]
    assert [message.payload for message in enqueued(db, "refunds")] == [9]
    assert enqueued(db, "quick") == []
    assert Admin(db).status()["events"] == QueueStatus(dead=1, blocked=1)
    [dead] = Admin(db).dead("events")
    assert "LookupError: nor this" in dead.error
    assert dead.error.endswith("Reject: never\n")
    assert events.count(("message.given_up", "events")) == 3
    assert events.count(("message.dead", "events")) == 1


@pytest.mark.by_url
def test_a_batch_gives_up_only_the_message_at_fault(db):
    db.run(lambda tx: tx.enqueue_many("events", [0, 1, "two", 3, 4], key="a"))
    seen = []

    def handle(messages):
        if any(message.payload == 3 for message in messages):
            raise Reject
        seen.extend(message.payload for message in messages)

    worker = Worker(db)
    options = {"batch": 5, "type": int, "on_dead": lambda tx, m, error: seen.append([m.payload])}
    worker.handler("events", **options)(handle)
    work_until_idle(worker)
    assert seen == [0, 1, ["two"], [3], 4]
    assert enqueued(db) == []
