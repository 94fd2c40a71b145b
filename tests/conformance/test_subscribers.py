"""Topics on a real worker, under the test helpers, and as an operator sees them."""

import pytest

import onceward
from onceward import events, testing
from onceward.admin import TopicStatus
from tests.support import count, running, wait_until


def test_the_helpers_apply_a_handlers_topics_and_say_when_it_is_too_late(db):
    worker, seen = onceward.Worker(db), []
    worker.handler("search", topics=["orders"])(seen.append)

    db.run(lambda tx: tx.publish("orders", 1))
    with pytest.raises(AssertionError, match=r"no subscriber: \['orders'\]"):
        testing.assert_enqueued(db, "search")
    with pytest.raises(AssertionError, match=r"'orders' was published to before 'search'"):
        testing.drain(worker)

    testing.reset(db)
    assert onceward.Admin(db).topics() == {}
    testing.subscribe(worker)
    db.run(lambda tx: tx.publish("orders", 2))
    assert testing.assert_enqueued(db, "search", 2) and testing.drain(worker)
    assert [(message.payload, message.headers) for message in seen] == [(2, {"topic": "orders"})]


@pytest.mark.by_url
def test_one_subscribers_failure_holds_up_no_other(db):
    worker, admin = onceward.Worker(db), onceward.Admin(db)
    indexed, relayed, at_start = [], [], []

    class Collecting(onceward.Destination):
        def deliver(self, message):
            relayed.append(message.payload)

    @worker.handler("billing", topics=["orders"])
    def refuse(message):
        raise onceward.Reject("no")

    @worker.handler("search", topics=["orders"], transactional=True)
    def index(tx, message):
        tx.after_commit(lambda: indexed.append(message.payload))
        tx.publish("indexed", message.payload, key=message.key)

    def note(name, fields):
        if name == "worker.started":
            at_start.append({name: topic.queues for name, topic in admin.topics().items()})

    worker.relay("audit", Collecting(), topics=["indexed"])
    with events.listen(note), running(worker):
        wait_until(lambda: at_start)
        db.run(lambda tx: tx.publish_many("orders", [1, 2, 3], key="k"))
        wait_until(
            lambda: len(indexed) == len(relayed) == 3 and admin.status()["billing"].blocked == 2
        )
        assert admin.topics()["orders"] == TopicStatus(("billing", "search"))
    assert at_start == [{"indexed": ("audit",), "orders": ("billing", "search")}]
    assert indexed == relayed == [1, 2, 3]
    assert admin.count_dead("billing") == 1
    assert admin.topics()["orders"].unserved == ("billing", "search")


@pytest.mark.by_url
def test_a_topic_with_no_subscriber_shows_until_it_has_one_or_is_pruned(
    db, url, caplog, monkeypatch
):
    admin, heard = onceward.Admin(db), []

    def findings():
        return [(f.level, f.text) for f in admin.doctor() if f.check == "topics"]

    with events.listen(lambda name, fields: heard.append((name, fields))):
        for _ in range(2):
            db.run(lambda tx: tx.publish("orders", "secret"))
    assert heard.count(("topic.unheard", {"topic": "orders"})) == 2
    assert caplog.text.count("No queue subscribes to 'orders'") == 1
    assert (count(url, "onceward_unheard"), count(url, "onceward_messages")) == (1, 0)
    assert admin.topics()["orders"].is_dropping
    dropped = "orders has no subscriber, so what was published to it was dropped."
    assert findings() == [("warning", dropped)]

    assert [admin.subscribe("search", "orders") for _ in range(2)] == [True, False]
    assert admin.topics() == {"orders": TopicStatus(("search",), ("search",))}
    assert findings() == [("warning", "search subscribes to orders, and has no worker.")]
    assert [admin.unsubscribe("search", "orders") for _ in range(2)] == [True, False]

    worker = onceward.Worker(db)
    worker.handler("other")(print)
    worker.run(until_idle=True)
    assert list(admin.topics()) == ["orders"]
    monkeypatch.setattr("onceward.worker.topics._KEPT", 0.0)
    worker.run(until_idle=True)
    assert admin.topics() == {}


@pytest.mark.by_url
def test_a_transaction_that_subscribes_is_heard_though_another_got_there_first(db, pair):
    if pair.store in ("sqlite", "mssql"):
        pytest.skip("its writers do not read from a snapshot by default")
    admin = onceward.Admin(db)

    def work(tx):
        tx.publish("other", 0)
        tx.subscribe("search", "other")  # By now the snapshot is taken.
        admin.subscribe("search", "orders")
        assert not tx.subscribe("search", "orders")
        tx.publish("orders", 1)

    db.run(work, **{} if pair.store == "mongodb" else {"isolation": "repeatable read"})
    testing.assert_enqueued(db, "search", 1, count=1)
