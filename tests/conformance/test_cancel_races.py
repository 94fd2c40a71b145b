"""Cancelling and replacing, against a worker and against each other."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import onceward
from onceward.testing import enqueued
from tests.support import count, running, wait_until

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
