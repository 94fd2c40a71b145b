"""Workflows, on the real worker."""

from contextlib import suppress
from decimal import Decimal

import pytest

import onceward
from onceward import Reject, RunCancelled, RunFailed, StepFailed, WaitTimeout, Worker, backoff
from tests.support import async_work_until_idle, count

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

    async def reserve(tx, order):
        await backend.insert(tx, "ledger", 1)
        return order, Decimal("9.90")

    async def release(tx, order):
        await backend.insert(tx, "ledger", -1)

    def charge(order):
        calls.append("charge")
        if calls.count("charge") == 1 or order == "declined":
            raise OSError("the card was declined")
        return {"receipt"}

    @onceward.workflow(name="saga")
    async def saga(flow, order: str):
        reserved = await flow.transaction("reserve", reserve, order, undo=release)
        await flow.sleep("cool-off", 0)
        receipt = await flow.step("charge", charge, order, undo=calls.append, retry=TWICE)
        return reserved, receipt, await flow.wait("packed", timeout=HOUR)

    return saga


async def test_a_run_goes_through_its_steps_once(async_db, backend, saga, calls, url):
    worker = worker_of(async_db, saga)
    for order in ("teapot", "another"):
        assert await async_db.run(saga.using(id="order-7").start, order) == "order-7"
    await async_work_until_idle(worker)
    with pytest.raises(WaitTimeout):
        await saga.result(async_db, "order-7", timeout=0)
    await async_db.run(saga.signal, "order-7", "packed", ("label", 1))
    await async_work_until_idle(worker)
    reserved, receipt, label = await saga.result(async_db, "order-7", timeout=0)
    assert (reserved, receipt, label) == (("teapot", Decimal("9.90")), {"receipt"}, ("label", 1))
    assert (backend.values("ledger"), calls) == ([1], ["charge", "charge"])
    assert count(url, "onceward_delayed") == 0


@pytest.mark.by_url
async def test_a_failed_step_is_undone_with_those_before_it(async_db, backend, saga, calls):
    run = await async_db.run(saga.start, "declined")
    await async_work_until_idle(worker_of(async_db, saga))
    with pytest.raises(RunFailed, match="'charge' failed: OSError: the card was declined"):
        await saga.result(async_db, run, timeout=0)
    assert (backend.values("ledger"), calls) == ([1, -1], ["charge", "charge", "declined"])


@pytest.mark.by_url
async def test_a_cancelled_run_undoes_what_it_began(async_db, backend, saga, calls, url):
    worker = worker_of(async_db, saga)
    begun = await async_db.run(saga.start, "teapot")
    delayed = await async_db.run(saga.using(delay=HOUR).start, "later")
    await async_db.run(saga.signal, delayed, "packed")
    await async_work_until_idle(worker)
    for run in (begun, delayed):
        await async_db.run(saga.cancel, run)
    await async_work_until_idle(worker)
    for run in (begun, delayed):
        with pytest.raises(RunCancelled):
            await saga.result(async_db, run, timeout=0)
    assert (backend.values("ledger"), calls) == ([1, -1], ["charge", "charge", "teapot"])


@pytest.mark.by_url
async def test_early_signals_are_kept_and_a_time_out_stays_one(async_db):
    @onceward.workflow
    async def listen(flow):
        heard = [await flow.wait(f"item-{n}", signal="item") for n in range(3)]
        with suppress(WaitTimeout):
            heard.append(await flow.wait("late", timeout=0))
        return [*heard, await flow.wait("end")]

    def send(tx, *signals):
        for name, value in signals:
            listen.signal(tx, "run", name, value)

    worker = worker_of(async_db, listen)
    await async_db.run(send, ("item", 1), ("item", 2), ("item", 3))
    await async_db.run(listen.using(id="run").start)
    await async_work_until_idle(worker)
    await async_db.run(send, ("late", 4), ("end", 5))
    await async_work_until_idle(worker)
    assert await listen.result(async_db, "run", timeout=0) == [1, 2, 3, 5]


@pytest.mark.by_url
async def test_children_fan_out_and_in_and_end_with_a_failed_parent(async_db):
    def refuse():
        raise Reject("odd")

    @onceward.workflow
    async def square(flow, number: int):
        if number == 3:
            await flow.step("refuse", refuse)
        if number == 4:
            await flow.sleep("long", HOUR)
        return number**2

    @onceward.workflow
    async def total(flow, numbers: list[int]):
        children = [await flow.start(f"square-{n}", square, n) for n in numbers]
        ids.update({child.name: child.id for child in children})
        return sum([await flow.result(child) for child in children])

    ids = {}
    good, bad = [await async_db.run(total.start, numbers) for numbers in ([0, 1, 2], [3, 4])]
    await async_work_until_idle(worker_of(async_db, square, total))
    assert await total.result(async_db, good, timeout=0) == 5
    with pytest.raises(RunFailed, match=r"'square-3' failed: .*odd"):
        await total.result(async_db, bad, timeout=0)
    with pytest.raises(RunCancelled):
        await square.result(async_db, ids["square-4"], timeout=0)


@pytest.mark.by_url
async def test_changed_code_parks_a_run_unless_it_asks_for_the_version(async_db):
    def deployed(version, asks):
        @onceward.workflow(name="changing", version=version)
        async def changing(flow):
            if (flow.version if asks else version) > 1:
                await flow.step("added", int)
            await flow.step("first", int)
            with suppress(StepFailed):
                return await flow.wait("go")

        return changing

    old = deployed(1, asks=False)
    for asks in (True, False):
        run, new = await async_db.run(old.start), deployed(2, asks)
        await async_work_until_idle(worker_of(async_db, old))
        await async_db.run(old.signal, run, "go", "gone")
        await async_work_until_idle(worker_of(async_db, new))
        if asks:
            assert await new.result(async_db, run, timeout=0) == "gone"
    with pytest.raises(RunFailed, match="is parked: Its history has the step 'first' where"):
        await new.result(async_db, run, timeout=0)
