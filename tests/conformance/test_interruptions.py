"""Time-outs, signals and stray tasks leave a transaction whole or absent."""

import asyncio

import pytest

import onceward
from tests.support import count, query

ONCE = onceward.retry(on=onceward.TransactionTimeout, attempts=1)
ENDLESS = "with recursive n(i) as (select 1 union all select i + 1 from n) select count(*) from n"


@pytest.fixture(autouse=True)
def orders(url):
    query(url, "create table orders (id integer)")


def test_a_signal_that_lands_as_commit_returns_is_not_a_failure(db, url, monkeypatch):
    driver = type(db.run(lambda tx: tx._connection))
    commit = driver.commit

    def interrupted(*args):
        commit(*args)
        raise RuntimeError("raised by a signal handler")

    monkeypatch.setattr(driver, "commit", interrupted)
    db.run(lambda tx: tx.execute("insert into orders values (1)"))
    assert count(url, "orders") == 1


async def test_one_failing_branch_of_a_gather_spoils_nothing_else(async_db, url):
    async def work(tx):
        inserts = [tx.execute("insert into orders values (1)") for _ in range(3)]
        await asyncio.gather(tx.execute("select * from missing"), *inserts)

    for _ in range(30):
        with pytest.raises(Exception, match="missing"):
            await async_db.run(work)
    assert count(url, "orders") == 0


async def test_a_statement_left_running_is_not_committed_around(async_db):
    async def work(tx):
        task = asyncio.create_task(tx.execute(ENDLESS))
        task.add_done_callback(asyncio.Task.exception)
        await asyncio.sleep(0)

    with pytest.raises(onceward.TransactionError, match="was running"):
        await async_db.run(work)


def test_a_statement_timeout_raises_the_drivers_error(db):
    with pytest.raises(Exception, match=r"interrupted|statement timeout"):
        db.run(lambda tx: tx.execute(ENDLESS), statement_timeout=0.05)


def test_a_timeout_stops_a_running_statement(db):
    with pytest.raises(onceward.TransactionTimeout, match=r"timeout=0\.1"):
        db.run(lambda tx: tx.execute(ENDLESS), timeout=0.1, retry=ONCE)


def test_a_timeout_frees_the_locks_of_a_function_that_is_stuck_elsewhere(db, url):
    query(url, "insert into orders values (1), (2), (3)")

    def stuck(tx):
        tx.execute("update orders set id = 0")
        half_read = tx.execute("select * from orders")
        half_read.fetchone()
        query(url, "update orders set id = id + 10")  # Waits for our lock.
        tx.execute("delete from orders")

    with pytest.raises(onceward.TransactionTimeout):
        db.run(stuck, timeout=0.1, retry=ONCE)
    assert sorted(query(url, "select id from orders")) == [(11,), (12,), (13,)]


async def test_a_policys_timeout_around_a_commit_does_not_repeat_it(async_db, url):
    async def work(tx):
        await tx.execute("insert into orders values (1)")
        tx.after_commit(asyncio.Event().wait)

    await async_db.run(lambda tx: None)
    with pytest.raises(TimeoutError):
        await onceward.retry(on=Exception, timeout=0.5).call(async_db.run, work)
    assert count(url, "orders") == 1
