"""An urgent message overtakes a backlog, and the backlog still moves."""

import io
import json
import threading
from collections import Counter
from contextlib import ExitStack

import pytest

import onceward
from onceward import Admin, Reject, Unavailable, Worker, backoff, testing
from onceward.admin import QueueStatus
from onceward.message.precedence import STREAK
from onceward.worker.execution import slots
from onceward.worker.execution._async import grouping as async_grouping
from onceward.worker.execution._async import runner as async_runner
from onceward.worker.execution._sync import grouping, runner
from onceward.worker.queue import gate, reader
from onceward.worker.queue.delivery import Delivery
from tests.crew import Crew
from tests.support import running, wait_until, work_until_idle

by_url = pytest.mark.by_url
LATER = onceward.retry(on=OSError, attempts=2, backoff=backoff.fixed(3600))


@pytest.fixture
def slow_calls(monkeypatch):
    """Each call takes a whole turn, as a slow one does, and no read takes too long."""
    for module in (runner, async_runner):
        monkeypatch.setattr(module, "TURN", 1e-9)
    for module in (grouping, async_grouping):
        monkeypatch.setattr(module, "TURN", 1e-9)
    monkeypatch.setattr(slots, "_LONGEST_READ", 60)


@pytest.fixture
def quick_server(backend):
    if backend.scaled(1000) < 1000:
        pytest.skip("This is about the worker alone, and would take long on this server.")


def fill(db, priority, messages, queue="events"):
    return db.run(lambda tx: tx.enqueue_many(queue, [priority] * messages, priority=priority))


def feeds_of(worker):
    return worker._engine._executor.families["events"].feeds


def test_the_highest_goes_first_and_the_lower_take_every_eighth_turn(db, slow_calls):
    for priority, messages in (-100, 2), (0, 2), (100, 30):
        fill(db, priority, messages)
    assert [m.priority for m in testing.enqueued(db, "events")] == [100] * 30 + [0, 0, -100, -100]
    seen, worker = [], Worker(db)
    worker.handler("events", concurrency=1)(seen.append)
    work_until_idle(worker)
    streak = [100] * STREAK
    order = [*streak, 0, *streak, -100, *streak, 0, *streak, -100, 100, 100]
    assert [(m.queue, m.priority, m.payload) for m in seen] == [("events", n, n) for n in order]
    assert Admin(db).status() == {"events": QueueStatus()}


@by_url
@pytest.mark.parametrize("kind", ["plain", "async", "transactional", "batch", "rate"])
def test_a_reset_starts_next_behind_a_full_buffer(quick_server, db, slow_calls, monkeypatch, kind):
    monkeypatch.setattr(reader, "MAX_ROWS", 20)
    fill(db, 0, 200)
    seen, released, worker = [], threading.Event(), Worker(db)

    def handle(message):
        seen.append(message.priority)
        released.wait(60)
        if message.priority:
            worker.stop()

    async def async_handle(message):
        handle(message)

    # On SQLite, nothing can be enqueued while a handler's transaction is open.
    def transact(tx, message):
        tx.after_commit(lambda: handle(message))

    function, options = {
        "plain": (handle, {}),
        "async": (async_handle, {}),
        "transactional": (transact, {"transactional": True}),
        "batch": (lambda messages: handle(messages[0]), {"batch": 2}),
        "rate": (handle, {"rate": 20}),
    }[kind]
    worker.handler("events", concurrency=1, **options)(function)
    worker.handler("other")(print)
    fill(db, 0, 1, "events_of_another_worker")
    with running(worker):
        wait_until(lambda: seen)
        fill(db, 10, 1)
        wait_until(lambda: any(feed.priority and feed.chains for feed in feeds_of(worker)))
        released.set()
        wait_until(lambda: 10 in seen)
    assert seen == [0, 10]


@by_url
def test_a_worker_whose_queues_are_all_busy_still_finds_a_new_priority(db, monkeypatch):
    monkeypatch.setattr(type(db._store.native()), "listen", lambda *_: iter(()))
    seen, released, worker = [], threading.Event(), Worker(db)
    for queue in ("events", "mail"):
        fill(db, 0, 1, queue)
        worker.handler(queue)(lambda message: (seen.append(message.priority), released.wait(60)))
    with running(worker), ExitStack() as stack:
        stack.callback(released.set)
        wait_until(lambda: len(seen) == 2)
        fill(db, -1, 1), fill(db, 99, 1, "mail")
        wait_until(lambda: sorted(seen) == [-1, 0, 0, 99])


@by_url
def test_priorities_share_one_rate_and_the_lowest_keeps_its_part(quick_server, db, slow_calls):
    fill(db, 0, 5), fill(db, 1, 20)
    seen, worker = [], Worker(db)
    worker.handler("events", rate=40)(lambda message: seen.append(message.priority))
    work_until_idle(worker)
    assert Counter(seen[:20]) == {1: 18, 0: 2}


@by_url
def test_a_reset_does_not_wait_for_a_worker_that_is_full_of_newsletters(db):
    seen, released = [], threading.Event()

    def handle(message):
        seen.append(message.priority)
        if not message.priority:
            released.wait(60)

    with ExitStack() as stack:
        for _ in range(2):
            worker = Worker(db, lease=60)
            worker.handler("events", concurrency=1)(handle)
            stack.enter_context(running(worker))
            if not seen:  # So that the first has lanes of both priorities.
                fill(db, 10, 1)
                wait_until(lambda: seen)
                fill(db, 0, 1)
                wait_until(lambda: 0 in seen)
        stack.callback(released.set)
        fill(db, 10, 40)
        wait_until(lambda: seen.count(10) == 41)


@by_url
def test_workers_that_all_stepped_aside_come_back_for_the_highest_first(
    quick_server, db, backend, slow_calls, monkeypatch
):
    seen, permits, workers = [], threading.Semaphore(0), [Worker(db, lease=60) for _ in range(2)]

    def handle(message):
        seen.append(message.priority)
        permits.acquire(timeout=60)

    # The lower priority always gets back first.
    put, claim_lanes, lower_is_back = slots.Feed.put, Delivery.claim_lanes, threading.Event()

    def watched_put(feed, chains):
        put(feed, chains)
        if not feed.priority:
            lower_is_back.set()

    def late_claim(delivery, share):
        if delivery.queue != "events":
            lower_is_back.wait(30)
        return claim_lanes(delivery, share)

    monkeypatch.setattr(slots.Feed, "put", watched_put)
    monkeypatch.setattr(Delivery, "claim_lanes", late_claim)

    def are_aside():
        feeds = [feed for worker in workers for feed in feeds_of(worker)]
        return len(feeds) == 4 and all(feed.wakes_when_free for feed in feeds)

    def has_owned_lanes():
        return any(owner for _, owner in backend.rows("onceward_lanes", "lane", "owner"))

    fill(db, 0, 20)
    with ExitStack() as stack:
        for worker in workers:
            worker.handler("events", concurrency=1)(handle)
            stack.enter_context(running(worker))
        stack.callback(permits.release, 100)
        wait_until(lambda: len(seen) == 2)
        fill(db, 10, 3)
        for started in (3, 4):
            wait_until(lambda: are_aside() and not has_owned_lanes())
            lower_is_back.clear()
            permits.release()
            wait_until(lambda: len(seen) == started)  # noqa: B023
        assert seen == [0, 0, 10, 10]


@by_url
def test_a_killed_worker_loses_no_priority(db, url, backend, tmp_path):
    backend.create("effects")
    for priority in (-1, 0, 1):
        numbers = range(priority + 1, 30, 3)
        db.run(lambda tx: tx.enqueue_many("events", numbers, priority=priority))  # noqa: B023
    with Crew(url, tmp_path, transactional=True, concurrency=2) as crew:
        crew.start(dies_on=5).wait(60)
        crew.start()
        crew.wait_until_drained()
    assert sorted(backend.values("effects")) == list(range(30))


@by_url
def test_every_priority_goes_on_once_one_finds_the_destination_back(quick_server, db, monkeypatch):
    monkeypatch.setattr(gate, "_PROBE_BACKOFF", lambda _: 3600)
    fill(db, 0, 1), fill(db, 10, 1)
    seen, is_back, worker = [], threading.Event(), Worker(db)

    @worker.handler("events")
    def handle(message):
        seen.append(message.priority)
        if not is_back.is_set():
            raise Unavailable("down")

    with running(worker):
        wait_until(lambda: len(seen) == 2 and Admin(db).status()["events"].paused == "down")
        assert list(Admin(db).status()) == ["events"]
        [lowest] = [feed for feed in feeds_of(worker) if not feed.priority]
        wait_until(lambda: all(feed.gate.paused for feed in feeds_of(worker)))
        is_back.set()
        lowest.gate.probe_now()
        wait_until(lambda: seen[2:] == [0, 10])


@by_url
def test_operators_see_one_queue(db):
    admin, worker, broken = Admin(db), Worker(db), {-5: Reject, 0: Reject, 7: Reject, 9: OSError}
    ids = {priority: fill(db, priority, 2) for priority in broken}
    db.run(lambda tx: tx.enqueue("events", 3, priority=3, delay=3600))
    [(name, status)] = admin.status().items()
    assert (name, status) == ("events", QueueStatus(ready=8, delayed=1))
    assert list(status.priorities.items()) == [(9, 2), (7, 2), (3, 0), (0, 2), (-5, 2)]
    seen = []

    @worker.handler("events", retry=LATER)
    def handle(message):
        if error := broken.get(message.payload):
            raise error("no")
        seen.append(message.priority)

    admin.pause("events")
    work_until_idle(worker)
    assert admin.status()["events"].ready == 8
    admin.resume("events")
    work_until_idle(worker)
    assert admin.status() == {"events": QueueStatus(delayed=1, retrying=2, dead=6)}
    dead = sorted(ids[-5] + ids[0] + ids[7])
    assert [message.id for message in admin.dead("events", payloads=True)] == dead
    assert [message.id for message in admin.dead("events", dead[::-1], after=dead[2])] == dead[3:]
    assert admin.count_dead("events") == admin.count_dead("events", error="no") == 6
    for stuck in admin.stuck(), admin.stuck("events"):
        assert Counter((key.queue, key.dead) for key in stuck) == {
            ("events", True): 6,
            ("events", False): 2,
        }
    details = admin.message("events", ids[9][0])
    assert (details.queue, details.priority, details.state) == ("events", 9, "retrying")
    assert {queue: sum(m.failed for m in of) for queue, of in admin.activity().items()} == {
        "events": 8
    }
    assert "^" not in repr(admin.doctor())

    broken.clear()
    assert admin.drop("events", ids[7][:1], export=(file := io.BytesIO())) == 1
    assert json.loads(file.getvalue())["priority"] == 7
    assert (admin.retry("events", all=True), admin.retry_now("events", all=True)) == (5, 2)
    work_until_idle(worker)
    assert sorted(seen) == [-5, -5, 0, 0, 7, 9, 9]


def test_drain_takes_the_highest_first(db):
    for priority in (-1, 0, 1):
        fill(db, priority, 1)
    seen, worker = [], Worker(db)
    worker.handler("events")(seen.append)
    assert testing.drain(worker) == seen
    assert [(m.queue, m.priority) for m in seen] == [("events", 1), ("events", 0), ("events", -1)]
