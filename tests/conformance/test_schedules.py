"""Each tick is enqueued once, whatever the workers, the clock and the database do."""

import time
from contextlib import ExitStack, closing
from datetime import datetime, timedelta
from itertools import pairwise

import pytest

from onceward import Admin, ConfigurationError, NotFound, Reject, Worker
from onceward.admin import ScheduleSummary
from onceward.schedules.declaring import Declarations
from onceward.schedules.definition import define
from onceward.schedules.firing import Firing
from onceward.schedules.storing import read_clock
from onceward.stores._sync.pool import Pool
from onceward.stores.base import Refused
from onceward.stores.operations.leases import leases, members
from onceward.testing import FaultProxy, enqueued
from tests.crew import Crew, keep_cutting
from tests.support import running, wait_until

pytestmark = pytest.mark.by_url

HOUR = 3_600_000


@pytest.fixture
def run(db):
    with closing(Pool(db._store, 2)) as pool:
        yield pool.run


def declare(run, now, **named):
    declared = Declarations(define(name, "events", options) for name, options in named.items())
    store(declared, run, now)
    return declared


def store(declared, run, now):
    assert declared.store(run, now) or declared.store(run, now)


def fire(run, now, declared=None):
    commits = Firing(declared or Declarations()).fire(run, now)
    return [tick for ticks in commits for tick in ticks]


def dues(messages, name):
    found = [m.headers["due"] for m in messages if m.headers["schedule"] == name]
    return list(map(datetime.fromisoformat, found))


def fewest_ticks(db, *names):
    messages = enqueued(db)
    return min(len(dues(messages, name)) for name in names)


def assert_each_tick_once(db, name, every):
    times = dues(enqueued(db), name)
    assert {later - earlier for earlier, later in pairwise(times)} == {timedelta(seconds=every)}
    assert times[-1] == Admin(db).schedules.get(name).last_tick


def test_workers_with_wrong_clocks_enqueue_each_tick_once_and_never_early(db, run, monkeypatch):
    real = time.time
    monkeypatch.setattr(time, "time", lambda: real() + 7200)
    db.run(lambda tx: tx.schedule("made", "events", every=0.1, missed="all"))
    with ExitStack() as stack:
        for _ in range(3):
            worker = Worker(db)
            worker.schedule("declared", "events", every=0.1, missed="all")
            stack.enter_context(running(worker))
        wait_until(lambda: fewest_ticks(db, "made", "declared") >= 10, 90)
        assert Admin(db).schedules.summary().active == 2
        assert list(Admin(db).status()) == ["events"]
    for name in ("made", "declared"):
        assert_each_tick_once(db, name, 0.1)
        assert Admin(db).schedules.get(name).last_tick.timestamp() <= read_clock(run) / 1000


def test_no_tick_is_lost_or_repeated_through_cut_connections_and_kills(db, url, tmp_path):
    """The crew's workers fire it, and nothing delivers its queue."""
    db.run(lambda tx: tx.schedule("made", "ticks", every=0.05, missed="all"))
    with ExitStack() as stack:
        crew, through = stack.enter_context(Crew(url, tmp_path)), url
        if not url.startswith("sqlite"):
            proxy = stack.enter_context(FaultProxy(url))
            through = proxy.url
        for has_cuts in through != url, False:
            before, worker = fewest_ticks(db, "made"), crew.start(through)
            wait_until(lambda: fewest_ticks(db, "made") > before, 90)  # noqa: B023
            if has_cuts:
                last = keep_cutting(proxy)
                wait_until(lambda: last.fired, 90)  # noqa: B023
            before = fewest_ticks(db, "made")
            wait_until(lambda: fewest_ticks(db, "made") > before, 90)  # noqa: B023
            worker.kill()
            worker.wait()
    db.run(lambda tx: tx.schedule("made", "ticks", every=0.05, missed="all"))  # Awaits its lock.
    assert_each_tick_once(db, "made", 0.05)


def test_a_commit_that_is_sent_again_or_arrives_late_enqueues_nothing(db, run):
    """As after a lost reply, or from a worker that froze between its read and its write."""
    declared, writes = declare(run, 0, hourly={"cron": "@hourly"}), []

    def noting(*calls):
        writes.extend([calls] * calls[0].operation.is_guard)
        return run(*calls)

    assert [tick.due for tick in fire(noting, HOUR, declared)] == [HOUR]
    with pytest.raises(Refused):
        run(*writes[0])
    Admin(db).schedules.remove("hourly")
    declare(run, 0, hourly={"cron": "@hourly"})
    with pytest.raises(Refused):
        run(*writes[0])
    assert len(enqueued(db)) == 1


def test_after_an_outage_missed_decides_which_ticks_fire(run):
    declared = declare(
        run, 0, **{m: {"every": 3600, "missed": m} for m in ("latest", "all", "skip")}
    )

    def hours_at(now):
        ticks = fire(run, now, declared)
        return [[t.due / HOUR for t in ticks if t.schedule == m] for m in ("latest", "all", "skip")]

    assert hours_at(HOUR - 1) == [[], [], []]
    assert hours_at(HOUR) == [[1], [1], [1]]
    assert hours_at(4 * HOUR + 5) == [[4], [2, 3, 4], []]
    assert hours_at(2 * HOUR) == [[], [], []]  # The database's clock was set back.
    assert hours_at(5 * HOUR + 61_000) == [[5], [5], []]
    assert hours_at(6 * HOUR + 59_000) == [[6], [6], [6]]


def test_a_dead_tick_does_not_hold_the_next(db):
    worker, seen = Worker(db), []
    worker.schedule("often", "events", every=0.05)

    @worker.handler("events")
    def handle(message):
        seen.append(message)
        if len(seen) == 1:
            raise Reject("bad")

    with running(worker):
        wait_until(lambda: len(seen) >= 3)
    assert Admin(db).status()["events"].dead == 1


def test_a_schedule_that_an_open_transaction_changes_holds_up_no_other(db, url, run, backend):
    if url.startswith("sqlite"):
        pytest.skip("It has one writer at a time.")
    db.run(lambda tx: [tx.schedule(name, "events", every=3600) for name in "abc"])
    later = read_clock(run) + HOUR

    def change(tx):
        tx.schedule("b", "events", every=3600, payload="new")
        return sorted(tick.schedule for tick in fire(run, later))

    assert db.run(change) == ["a", "c"]
    assert [tick.schedule for tick in fire(run, later)] == ["b"]
    assert [message.payload for message in enqueued(db) if message.payload] == ["new"]


def test_an_old_worker_restores_its_definition_only_once_the_new_ones_are_gone(db, run):
    admin, lease = Admin(db).schedules, "00000000-0000-0000-0000-000000000007"
    old = declare(run, 0, kept={"every": 3600}, changed={"every": 3600}, gone={"every": 3600})
    new = declare(run, 0, kept={"every": 3600}, changed={"every": 7200})
    run(leases.take_lease(lease, "new", 600), members.join_queues(lease, [new.declarer]))
    assert [each.name for each in admin.list() if each.orphaned] == ["gone"]
    assert [tick.schedule for tick in fire(run, HOUR, new)] == ["kept"]
    for worker in old, old, Declarations(old.definitions.values()):
        store(worker, run, HOUR)
        assert admin.get("changed").every == 7200
    assert sorted(t.schedule for t in fire(run, 2 * HOUR, old)) == ["changed", "gone", "kept"]
    with pytest.raises(ConfigurationError, match="would bring it back"):
        admin.remove("changed")
    for change in (lambda tx: tx.schedule("gone", "q", every=1), lambda tx: tx.unschedule("gone")):
        with pytest.raises(ConfigurationError, match="is declared on a worker"):
            db.run(change)
    run(leases.end_lease(lease))
    for every in 7200, 3600:  # The first look may follow an outage, which ends every lease.
        store(old, run, 2 * HOUR)
        assert admin.get("changed").every == every
    store(new, run, 2 * HOUR)
    assert admin.get("changed").every == 7200


def test_an_operator_pauses_fires_resumes_and_removes(db, run):
    admin = Admin(db).schedules
    db.run(lambda tx: tx.schedule(7, "events", every=3600, missed="all"))
    first = admin.get(7).next_tick
    admin.pause(7)
    db.run(lambda tx: tx.schedule(7, "events", every=3600, missed="all", payload="new"))
    assert admin.summary() == ScheduleSummary(paused=1)
    admin.fire(7)
    assert (admin.get(7).requested, admin.get(7).next_tick) == (True, None)
    assert len(fire(run, read_clock(run) + 9 * HOUR)) == 1
    admin.resume(7)
    assert (admin.get(7).next_tick, admin.summary()) == (first, ScheduleSummary(active=1))
    admin.remove(7)
    with pytest.raises(NotFound, match="no schedule '7'"):
        admin.pause(7)


def test_a_schedule_goes_on_when_the_worker_that_took_it_has_left(run):
    now = read_clock(run)
    staying = declare(run, now, poll={"every": 3600})
    declare(run, now, poll={"every": 3600}, other={"every": 3600})
    assert Firing(staying).next_due(run)[0] == now + HOUR
    assert [tick.schedule for tick in fire(run, now + HOUR, staying)] == ["poll"]
