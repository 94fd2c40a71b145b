# Generated from ../_async/test_workflows.py by scripts/generate_sync.py.
"""Workflows, on the real worker."""

from contextlib import suppress
from decimal import Decimal

import pytest

import onceward
from onceward import Reject, RunCancelled, RunFailed, StepFailed, WaitTimeout, Worker, backoff
from tests.support import work_until_idle, count

TWICE = onceward.retry(on=OSError, attempts=2, backoff=backoff.fixed(0))
HOUR = 3600


def worker_of(db, *workflows):
    worker = Worker(db)
    worker.add(*workflows)
    return worker


@pytest.fixture
def calls():
    return []


@pytest.fixture
def saga(backend, calls):
    """Its transactions write 1 and, to undo it, -1."""
    backend.create("ledger")

    def reserve(tx, order):
        backend.insert(tx, "ledger", 1)
        return order, Decimal("9.90")

    def release(tx, order):
        backend.insert(tx, "ledger", -1)

    def charge(order):
        calls.append("charge")
        if calls.count("charge") == 1 or order == "declined":
            raise OSError("the card was declined")
        return {"receipt"}

    @onceward.workflow(name="saga")
    def saga(flow, order: str):
        reserved = flow.transaction("reserve", reserve, order, undo=release)
        flow.sleep("cool-off", 0)
        receipt = flow.step("charge", charge, order, undo=calls.append, retry=TWICE)
        return reserved, receipt, flow.wait("packed", timeout=HOUR)

    return saga


def test_a_run_goes_through_its_steps_once(db, backend, saga, calls, url):
    worker = worker_of(db, saga)
    for order in ("teapot", "another"):
        assert db.run(saga.using(id="order-7").start, order) == "order-7"
    work_until_idle(worker)
    with pytest.raises(WaitTimeout):
        saga.result(db, "order-7", timeout=0)
    db.run(saga.signal, "order-7", "packed", ("label", 1))
    work_until_idle(worker)
    reserved, receipt, label = saga.result(db, "order-7", timeout=0)
    assert (reserved, receipt, label) == (("teapot", Decimal("9.90")), {"receipt"}, ("label", 1))
    assert (backend.values("ledger"), calls) == ([1], ["charge", "charge"])
    assert count(url, "onceward_delayed") == 0


@pytest.mark.by_url
def test_a_failed_step_is_undone_with_those_before_it(db, backend, saga, calls):
    run = db.run(saga.start, "declined")
    work_until_idle(worker_of(db, saga))
    with pytest.raises(RunFailed, match="'charge' failed: OSError: the card was declined"):
        saga.result(db, run, timeout=0)
    assert (backend.values("ledger"), calls) == ([1, -1], ["charge", "charge", "declined"])


@pytest.mark.by_url
def test_a_cancelled_run_undoes_what_it_began(db, backend, saga, calls, url):
    worker = worker_of(db, saga)
    begun = db.run(saga.start, "teapot")
    delayed = db.run(saga.using(delay=HOUR).start, "later")
    db.run(saga.signal, delayed, "packed")
    work_until_idle(worker)
    for run in (begun, delayed):
        db.run(saga.cancel, run)
    work_until_idle(worker)
    for run in (begun, delayed):
        with pytest.raises(RunCancelled):
            saga.result(db, run, timeout=0)
    assert (backend.values("ledger"), calls) == ([1, -1], ["charge", "charge", "teapot"])


@pytest.mark.by_url
def test_early_signals_are_kept_and_a_time_out_stays_one(db):
    @onceward.workflow
    def listen(flow):
        heard = [flow.wait(f"item-{n}", signal="item") for n in range(3)]
        with suppress(WaitTimeout):
            heard.append(flow.wait("late", timeout=0))
        return [*heard, flow.wait("end")]

    def send(tx, *signals):
        for name, value in signals:
            listen.signal(tx, "run", name, value)

    worker = worker_of(db, listen)
    db.run(send, ("item", 1), ("item", 2), ("item", 3))
    db.run(listen.using(id="run").start)
    work_until_idle(worker)
    db.run(send, ("late", 4), ("end", 5))
    work_until_idle(worker)
    assert listen.result(db, "run", timeout=0) == [1, 2, 3, 5]


@pytest.mark.by_url
def test_children_fan_out_and_in_and_end_with_a_failed_parent(db):
    def refuse():
        raise Reject("odd")

    @onceward.workflow
    def square(flow, number: int):
        if number == 3:
            flow.step("refuse", refuse)
        if number == 4:
            flow.sleep("long", HOUR)
        return number**2

    @onceward.workflow
    def total(flow, numbers: list[int]):
        children = [flow.start(f"square-{n}", square, n) for n in numbers]
        ids.update({child.name: child.id for child in children})
        return sum([flow.result(child) for child in children])

    ids = {}
    good, bad = [db.run(total.start, numbers) for numbers in ([0, 1, 2], [3, 4])]
    work_until_idle(worker_of(db, square, total))
    assert total.result(db, good, timeout=0) == 5
    with pytest.raises(RunFailed, match=r"'square-3' failed: .*odd"):
        total.result(db, bad, timeout=0)
    with pytest.raises(RunCancelled):
        square.result(db, ids["square-4"], timeout=0)


@pytest.mark.by_url
def test_changed_code_parks_a_run_unless_it_asks_for_the_version(db):
    def deployed(version, asks):
        @onceward.workflow(name="changing", version=version)
        def changing(flow):
            if (flow.version if asks else version) > 1:
                flow.step("added", int)
            flow.step("first", int)
            with suppress(StepFailed):
                return flow.wait("go")

        return changing

    old = deployed(1, asks=False)
    for asks in (True, False):
        run, new = db.run(old.start), deployed(2, asks)
        work_until_idle(worker_of(db, old))
        db.run(old.signal, run, "go", "gone")
        work_until_idle(worker_of(db, new))
        if asks:
            assert new.result(db, run, timeout=0) == "gone"
    with pytest.raises(RunFailed, match="is parked: Its history has the step 'first' where"):
        new.result(db, run, timeout=0)
