"""After a test advances its clock, `drain` delivers what would have fallen due, in that order."""

from datetime import UTC, datetime, timedelta

import pytest

import onceward
from onceward import ConfigurationError, Worker
from onceward.testing import Clock, drain, enqueued, reset

pytestmark = pytest.mark.by_url
HOUR = 3600


@pytest.fixture
def clock(db):
    with Clock(db) as clock:
        yield clock


@pytest.fixture
def worker(db):
    worker = Worker(db)
    worker.handler("events")(lambda message: None)
    return worker


def send(db, payload, queue="events", **options):
    return db.run(lambda tx: tx.enqueue(queue, payload, **options))


def drained(worker, **options):
    return [message.payload for message in drain(worker, **options)]


def test_messages_come_in_the_order_in_which_they_fell_due(db, clock, worker):
    send(db, "third", delay=3 * HOUR, name="third")
    send(db, "second", at=clock.now() + timedelta(hours=2))
    send(db, "first", dedupe="once", dedupe_for=HOUR)
    send(db, "cancelled", delay=9 * HOUR, name="ninth")
    clock.advance(3 * HOUR)
    send(db, "fourth", dedupe="once")
    send(db, "fifth", at=clock.now() + timedelta(hours=1))
    send(db, "sixth", at=(sixth := clock.now() + timedelta(hours=2)))
    assert db.run(lambda tx: [tx.cancel("events", n) for n in ("third", "ninth")]) == [False, True]
    clock.advance(timedelta(hours=1.5))
    assert drained(worker) == ["first", "second", "third", "fourth", "fifth"]
    clock.advance(sixth)
    assert drained(worker) == ["sixth"]


def test_a_debounce_is_put_off_until_its_max_delay(db, clock, worker):
    seen = []
    for edit in range(5):
        send(db, edit, delay=2 * HOUR, name="doc", max_delay=3.5 * HOUR)
        clock.advance(HOUR)
        seen.append(drained(worker))
    assert seen == [[], [], [], [3], []]
    assert drained(worker, delayed=True) == [4]


def test_a_handler_runs_at_its_own_time_and_delays_or_cancels_from_then(db, clock):
    worker, start, hours = Worker(db), clock.now(), []

    @worker.handler("events", transactional=True)
    def remind(tx, message):
        hours.append(round((clock.now() - start) / timedelta(hours=1)))
        tx.enqueue("events", "again", delay=HOUR)
        assert tx.cancel("events", "escalation") == (message.payload == "first")

    send(db, "first", delay=HOUR)
    send(db, "escalation", delay=1.5 * HOUR, name="escalation")
    clock.advance(3.5 * HOUR)
    assert drained(worker) == ["first", "again", "again"]
    assert hours == [1, 2, 3]


def test_each_tick_comes_in_its_turn_from_when_its_schedule_was_made(db, clock, worker):
    start = datetime(clock.now().year + 2, 1, 1, 0, 10, tzinfo=UTC)
    clock.advance(start)
    worker.schedule("declared", "events", cron="0 */2 * * *", payload="cron")
    send(db, "delayed", delay=2.5 * HOUR)
    clock.advance(HOUR)
    db.run(lambda tx: tx.schedule("made", "events", every=2 * HOUR, payload="every", missed="skip"))
    clock.advance(4.5 * HOUR)
    seen = [(m.payload, m.headers.get("due", "")[11:16]) for m in drain(worker)]
    assert seen == [
        *(("cron", "02:00"), ("delayed", ""), ("every", "03:10")),
        *(("cron", "04:00"), ("every", "05:10")),
    ]
    assert drained(worker) == []
    reset(db)
    assert list(onceward.Admin(db).schedules.list()) == []


def test_a_reservation_expires_and_an_error_leaves_the_clock_where_it_was(db, clock):
    worker = Worker(db)

    @worker.handler("events")
    def fail(message):
        raise LookupError(message.headers["action"])

    with db.reserve("events", "seat", ttl=HOUR) as hold:
        assert drained(worker) == []
        clock.advance(2 * HOUR)
        with pytest.raises(onceward.ReservationExpired):
            db.run(lambda tx: tx.confirm(hold))
        with pytest.raises(LookupError, match="cancel"):
            drain(worker)
    assert clock.now() > datetime.now(UTC) + timedelta(hours=1.9)


def test_a_real_worker_retries_by_the_clock(db, clock):
    worker = Worker(db)

    @worker.handler("events")
    def wait_once(message):
        if message.attempt == 1:
            raise onceward.RetryAfter(HOUR)

    send(db, 1, delay=HOUR)
    for left in (1, 0):
        clock.advance(HOUR)
        worker.run(until_idle=True)
        assert len(enqueued(db)) == left


def test_drain_leaves_out_a_delayed_message_that_a_handler_has_cancelled(db):
    worker = Worker(db)
    worker.handler("events", transactional=True)(lambda tx, message: tx.cancel("events", "later"))
    send(db, "now")
    send(db, "later", delay=HOUR, name="later")
    assert drained(worker, delayed=True) == ["now"]


def test_a_clock_refuses_what_it_cannot_do(db, clock):
    for wrong in (-1, datetime(2100, 1, 1), clock.now() - timedelta(hours=1)):
        with pytest.raises(ConfigurationError):
            clock.advance(wrong)
    with pytest.raises(ConfigurationError, match="Start the clock"):
        Clock(db).advance(1)
    with pytest.raises(ConfigurationError, match="Another Clock"), Clock(db):
        pass
