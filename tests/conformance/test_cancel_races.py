"""Cancelling and replacing, against a worker and against each other."""

import threading
from concurrent.futures import ThreadPoolExecutor, wait

import pytest

import onceward
from onceward.testing import enqueued
from tests.conformance._sync.lenders import Lenders
from tests.support import count, deliver, running, wait_until

pytestmark = pytest.mark.by_url


@pytest.mark.parametrize("commits", [True, False])
def test_a_message_that_falls_due_during_its_cancel_waits_for_the_outcome(db, backend, commits):
    backend.needs("join")  # An open transaction must leave others free to write.
    seen, worker = [], onceward.Worker(db)
    worker.handler("events")(lambda message: seen.append(message.payload))

    def cancel(tx):
        # It must be cancelled while it is delayed, however slow this machine is.
        if not tx.cancel("events", "doc"):
            return False
        wait_until(lambda: "after" in seen)
        assert "cancelled" not in seen
        if not commits:
            raise KeyError
        return True

    def enqueue(tx, delay):
        tx.enqueue("events", "cancelled", delay=delay, name="doc")
        tx.enqueue("events", "after", delay=delay + 0.1)

    with running(worker):
        for delay in (0.5, 10):
            db.run(enqueue, delay)
            try:
                if db.run(cancel):
                    break
            except KeyError:
                break
            wait_until(lambda: len(seen) == 2)
            seen.clear()
        wait_until(lambda: not enqueued(db))
    assert seen == (["after"] if commits else ["after", "cancelled"])


def test_rival_edits_of_one_name_leave_one_message_and_it_is_the_last(db, backend, url):
    backend.create("orders", 0)
    start = threading.Barrier(4)

    def edit(tx, counted):
        if counted:
            backend.add(tx, "orders", 1)
        tx.enqueue("events", backend.read(tx, "orders"), delay=3600, name="doc")

    def edits(counted):
        start.wait()
        for _ in range(backend.scaled(10)):
            db.run(edit, counted, retry=onceward.retry(on=Exception, attempts=50))

    for counted in (False, True):
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(edits, [counted] * 4))
        assert count(url, "onceward_delayed") == 1
    assert [message.payload for message in enqueued(db)] == [backend.values("orders")]


def test_a_keys_named_messages_keep_their_order(db):
    def enqueue(tx):
        for payload, name in enumerate("cbda"):
            tx.enqueue("events", payload, key="k", name=name, delay=0)

    db.run(lambda tx: tx.enqueue("events", "replaced", name="b", delay=3600))
    db.run(enqueue)
    assert [message.payload for message in deliver(db)] == [0, 1, 2, 3]
    assert not enqueued(db)


def test_an_edit_that_waited_for_its_name_comes_after_those_that_fell_due(db, pair, backend):
    backend.needs("join")
    edit = {"key": "k", "name": "doc", "delay": 0}
    with ThreadPoolExecutor(1) as pool:
        with Lenders(db, pair, backend).transaction() as connection:
            onceward.join(connection).enqueue("events", 1, **edit)
            last = pool.submit(db.run, lambda tx: tx.enqueue("events", 3, **edit))
            assert not wait([last], 0.2).done
            onceward.join(connection).enqueue("events", 2, **edit)
        last.result()
    assert [message.payload for message in deliver(db)] == [1, 2, 3]


def test_removing_what_is_not_there_holds_up_nobody(db, backend):
    backend.needs("join")

    def add(tx):
        tx.enqueue("events", 1, name="b", delay=3600)
        tx.schedule("b", "events", every=3600)
        tx.subscribe("events", "b")

    def remove(tx, name):
        return [tx.cancel("events", name), tx.unschedule(name), tx.unsubscribe("events", name)]

    def remove_nothing(tx):
        assert remove(tx, "a") == [False] * 3
        pool.submit(db.run, add).result(20)

    with ThreadPoolExecutor(1) as pool:
        gaps = backend.name == "mysql"  # InnoDB locks them at this level.
        db.run(remove_nothing, **{"isolation": "repeatable read"} if gaps else {})
    assert db.run(remove, "b") == [True] * 3
    admin = onceward.Admin(db)
    assert not admin.topics()
    assert not list(admin.schedules.list())
