"""An on_dead function with handlers of the other form, relays, time-outs, faults and crashes."""

import asyncio
import threading

import pytest

import onceward
from onceward import Admin, ConfigurationError, Reject, Worker
from onceward.testing import MailServer, drain, enqueued, inject
from onceward.worker.queue import gate
from onceward.worker.queue.delivery import Delivery
from onceward.worker.queue.suspects import GUILTY
from tests.conformance.test_suspects import mark_as_suspects
from tests.crew import Crew, fill
from tests.support import running, wait_until

ONCE = onceward.retry(on=Exception, attempts=1)


def refund(tx, message, error):
    tx.enqueue("refunds", type(error).__name__)


def reject(message):
    raise Reject


def payloads(db, queue=None):
    return [message.payload for message in enqueued(db, queue)]


def test_a_plain_function_serves_async_handlers_time_outs_and_relays(db):
    for queue in ("async", "hangs"):
        db.run(lambda tx, queue=queue: tx.enqueue(queue, 1))
    mail = {"sender": "a@example.com", "to": "b@example.org", "subject": "Hi", "text": "Hi"}
    db.run(lambda tx: onceward.mail.send(tx, **mail))
    worker, released = Worker(db), threading.Event()
    worker.handler("hangs", retry=ONCE, timeout=0.01, on_dead=refund)(lambda _: released.wait(60))

    @worker.handler("async", retry=ONCE, on_dead=refund)
    async def fail(message):
        raise LookupError

    with MailServer() as server:
        server.always["DATA"] = "554 No"
        worker.relay("mail", server.url, on_dead=refund)
        worker.run(until_idle=True)
    released.set()
    assert sorted(payloads(db)) == ["HandlerTimeout", "LookupError", "Reject"]


@pytest.mark.by_url
def test_an_async_function_serves_a_plain_handler_and_cannot_stop_the_worker(db):
    fill(db, 3, keys=3)

    async def give_up(tx, message, error):
        await asyncio.sleep(0)
        refund(tx, message, error)
        if message.payload:
            raise [SystemExit, asyncio.CancelledError][message.payload - 1]

    worker = Worker(db)
    worker.handler("events", on_dead=give_up)(reject)
    worker.run(until_idle=True)
    assert payloads(db, "refunds") == ["Reject"]
    assert sorted(message.key for message in Admin(db).dead("events")) == ["1", "2"]


@pytest.mark.by_url
@pytest.mark.parametrize("at", ["connect", "commit"])
def test_a_fault_of_the_database_does_not_make_the_message_dead(db, backend, at):
    if backend.name == "sqlite":
        pytest.skip("SQLite has no server to fail over.")
    fill(db, 1, keys=1)
    worker = Worker(db)
    worker.handler("events", retry=ONCE, on_dead=refund)(reject)
    with inject(db, "failover", at=at), running(worker):
        wait_until(lambda: backend.rows("onceward_messages", "queue") == [("refunds",)])
    assert payloads(db) == ["Reject"]


@pytest.mark.by_url
@pytest.mark.parametrize("options", [{}, {"batch": 3}], ids=["alone", "batch"])
def test_a_message_that_kept_killing_workers_is_not_run_again(db, options):
    db.run(lambda tx: tx.enqueue("events", "killer", key="a"))
    mark_as_suspects(db, "events", GUILTY)
    db.run(lambda tx: tx.enqueue("events", "next", key="a"))
    worker, seen = Worker(db), []
    worker.handler("events", on_dead=refund, **options)(seen.append)
    worker.run(until_idle=True)
    assert [(given[0] if options else given).payload for given in seen] == ["next"]
    assert payloads(db) == ["Reject"]


@pytest.mark.by_url
def test_a_function_that_kills_its_worker_too_leaves_the_message_dead(db, url, tmp_path):
    fill(db, 1, keys=1)
    mark_as_suspects(db, "events", GUILTY)
    with Crew(url, tmp_path, last_resort="dies") as crew:
        assert crew.start().wait(60) == -9
        assert crew.start(until_idle=True).wait(60) == 0
    [dead] = Admin(db).dead("events")
    assert "kept dying" in dead.error
    assert payloads(db) == [0]


@pytest.mark.by_url
def test_the_keys_earlier_messages_are_deleted_first(db, backend, monkeypatch):
    """Or a crash could deliver them again, after the function's commit."""
    fill(db, 2, keys=1)
    db.run(lambda tx: tx.enqueue("urgent", 0, priority=5))
    worker, called, stored, delete = Worker(db), threading.Event(), [], Delivery.delete
    monkeypatch.setattr(gate, "MAX_ACK_LAG", 60)
    monkeypatch.setattr(Delivery, "delete", lambda *args: (called.wait(0.3), delete(*args)))

    def look(tx, message, error):
        stored.extend(backend.rows("onceward_messages", "queue"))
        called.set()

    worker.handler("events", on_dead=look)(lambda message: message.payload and reject(message))
    worker.handler("urgent", on_dead=refund)(reject)
    worker.run(until_idle=True)
    assert stored.count(("events",)) == 1
    assert payloads(db) == ["Reject"]


def test_drain_calls_the_function_for_a_last_failure(db):
    fill(db, 2, keys=1)
    worker = Worker(db)

    @worker.handler("events", on_dead=refund)
    def fail(message):
        raise [Reject, OSError][message.payload]

    with pytest.raises(OSError):
        drain(worker)
    assert payloads(db) == [1, "Reject"]
    drain(worker, last_attempt=True)
    assert payloads(db) == ["Reject", "OSError"]


def test_a_function_that_could_never_run_is_refused_where_it_is_declared(db):
    def generator(tx, message, error):
        yield

    async def awaited(tx, message, error):
        pass

    wrong = {lambda message: None: r"\(tx, message, error\)", generator: "not a generator"}
    for function, reason in (wrong | ({awaited: "plain def"} if db._store.lent else {})).items():
        with pytest.raises(ConfigurationError, match=reason):
            Worker(db).handler("events", on_dead=function)(reject)
