"""Time-outs, signals and stray tasks leave a transaction whole or absent."""

import asyncio

import pytest

import onceward
from tests.support import count

ONCE = onceward.retry(on=onceward.TransactionTimeout, attempts=1)


@pytest.fixture(autouse=True)
def orders(backend):
    backend.create("orders")


def test_a_signal_that_lands_as_commit_returns_is_not_a_failure(db, backend, url, monkeypatch):
    driver = type(db.run(lambda tx: tx._connection))
    commit = driver.commit

    def interrupted(*args):
        commit(*args)
        raise RuntimeError("raised by a signal handler")

    monkeypatch.setattr(driver, "commit", interrupted)
    db.run(lambda tx: backend.insert(tx, "orders", 1))
    assert count(url, "orders") == 1


async def test_one_failing_branch_of_a_gather_spoils_nothing_else(async_db, backend, url):
    async def work(tx):
        inserts = [backend.insert(tx, "orders", 1) for _ in range(3)]
        await asyncio.gather(backend.fail(tx), *inserts)

    for _ in range(30):
        with pytest.raises(Exception, match="missing"):
            await async_db.run(work)
    assert count(url, "orders") == 0


async def test_a_statement_left_running_is_not_committed_around(async_db, backend):
    async def work(tx):
        task = asyncio.create_task(backend.run_forever(tx))
        task.add_done_callback(asyncio.Task.exception)
        await asyncio.sleep(0)

    with pytest.raises(onceward.TransactionError, match="was running"):
        await async_db.run(work)


def test_a_statement_timeout_raises_the_drivers_error(db, backend):
    with pytest.raises(Exception, match=backend.timed_out):
        db.run(backend.run_forever, statement_timeout=0.05)


def test_a_timeout_stops_a_running_statement(db, backend):
    with pytest.raises(onceward.TransactionTimeout, match=r"timeout=0\.1"):
        db.run(backend.run_forever, timeout=0.1, retry=ONCE)


def test_a_timeout_frees_the_locks_of_a_function_that_is_stuck_elsewhere(db, backend):
    db.run(backend.insert, "orders", 1, 2, 3)

    def stuck(tx):
        backend.add(tx, "orders", 100)
        if "sql" in backend.capabilities:
            half_read = tx.execute("select * from orders")
            half_read.fetchone()
        backend.add_outside("orders", 10)  # Waits for our lock.
        backend.add(tx, "orders", 1000)

    with pytest.raises(onceward.TransactionTimeout):
        db.run(stuck, timeout=0.3, retry=ONCE)
    assert backend.values("orders") == [11, 12, 13]


async def test_a_policys_timeout_around_a_commit_does_not_repeat_it(async_db, backend, url):
    async def work(tx):
        await backend.insert(tx, "orders", 1)
        tx.after_commit(asyncio.Event().wait)

    await async_db.run(lambda tx: None)
    with pytest.raises(TimeoutError):
        await onceward.retry(on=Exception, timeout=0.5).call(async_db.run, work)
    assert count(url, "orders") == 1
