"""Every store takes forwarded messages exactly once."""

from decimal import Decimal

import pytest

import onceward
from onceward.destinations import open_destination
from onceward.testing import enqueued
from tests.support import deliver

pytestmark = pytest.mark.by_url


def test_messages_arrive_whole_and_a_repeat_is_dropped_even_after_delivery(db, url, tmp_path):
    def enqueue(tx):
        tx.enqueue_many("events", [1, Decimal("9.90")], key="a")
        tx.enqueue("events", b"\0", key="a", headers={"trace": "1"})
        tx.enqueue("events", 4, key="a")

    spool_url = f"sqlite:///{tmp_path / 'spool.db'}"
    with onceward.Database(spool_url) as spool:
        spool.migrate()
        spool.run(enqueue)
        sent = deliver(spool_url)
        destination = open_destination(url, spool._store)
        for batch in (sent[:1], sent[:2], sent[:3], sent[:3]):
            destination.deliver(batch)
        assert deliver(url) == sent[:3]
        destination.deliver(sent)
        assert deliver(url) == sent[3:]
        destination.close()


def test_a_message_keeps_its_priority(db, url, tmp_path):
    with onceward.Database(f"sqlite:///{tmp_path / 'spool.db'}") as spool:
        spool.migrate()
        spool.run(lambda tx: [tx.enqueue("events", n, priority=n) for n in (-1, 0, 1)])
        sent, worker = enqueued(spool), onceward.Worker(spool)
        worker.relay("events", url)
        worker.run(until_idle=True)
    assert [(message.payload, message.priority) for message in sent] == [(1, 1), (0, 0), (-1, -1)]
    assert enqueued(db) == sent
