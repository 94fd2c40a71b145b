"""Handlers get connections as requests do, on a server. test_handlers.py runs these."""

import asyncio
import threading
import time
from contextlib import contextmanager

import pytest
from asgiref.sync import sync_to_async
from django.db import connection, connections, transaction
from django.db.models import F

import onceward
from onceward.integrations.django import atomic, database, enqueue, enqueue_many
from tests.django_.project import Account, elsewhere, totals
from tests.support import running, wait_until

POOLED = bool(connection.settings_dict["OPTIONS"].get("pool"))
if connection.vendor == "postgresql":
    SESSION, KILL = "select pg_backend_pid()", "select pg_terminate_backend({}, 5000)"
    SET, SHOW = "set app.tenant = '{}'", "select nullif(current_setting('app.tenant', true), '')"
    ALIVE = "select 1 from pg_stat_activity where pid = {}"
else:
    SESSION, KILL = "select connection_id()", "kill {}"
    SET, SHOW = "set @tenant = '{}'", "select @tenant"
    ALIVE = "select 1 from information_schema.processlist where id = {}"


def ask(sql):
    with connection.cursor() as cursor:
        cursor.execute(sql)
        return cursor.fetchone()[0] if cursor.description else None


def kill(session):
    elsewhere(KILL.format(session))
    wait_until(lambda: not elsewhere(ALIVE.format(session)))


def worker_calling(function, kind):
    worker = onceward.Worker(database())

    async def awaited(message):
        await sync_to_async(function)(message)

    handler, options = {
        "plain": (function, {}),
        "timed": (function, {"timeout": 30}),
        "transactional": (lambda _, message: function(message), {"transactional": True}),
        "async": (awaited, {}),
    }[kind]
    worker.handler("events", concurrency=1, **options)(handler)
    return worker


@contextmanager
def account_locked():
    with transaction.atomic("other"):
        Account.objects.using("other").select_for_update().get()
        yield


@pytest.mark.parametrize("kind", ["plain", "timed", "transactional", "async"])
def test_a_connection_that_died_between_messages_is_replaced_before_the_call(kind):
    calls, sessions = [], []

    def handle(message):
        calls.append(message.payload)
        sessions.append(ask(SESSION))

    with running(worker_calling(handle, kind)):
        for number in (1, 2):
            atomic(enqueue)("events", number)
            wait_until(lambda: totals()[1] == 0)
            if number == 1:
                kill(sessions[0])
    assert calls == [1, 2] and sessions[0] != sessions[1]


@pytest.mark.parametrize("kind", ["plain", "async"])
def test_a_connection_that_died_after_a_slow_calls_last_query_is_replaced(kind):
    calls, finished = [], []

    def handle(message):
        calls.append(message.payload)
        session = ask(SESSION)
        if message.payload == 1:
            kill(session)
            time.sleep(0.01)  # Its other work.
        finished.append(message.payload)

    atomic(enqueue_many)("events", [1, 2], key="k")
    with running(worker_calling(handle, kind)):
        wait_until(lambda: finished == [1, 2])
    assert calls == [1, 2]


@pytest.mark.parametrize("kind", ["plain", "async"])
def test_a_connection_that_dies_in_a_call_spends_no_attempt(kind):
    attempts = []

    def handle(message):
        attempts.append(message.attempt)
        if len(attempts) == 1:
            kill(ask(SESSION))
        Account.objects.update(balance=F("balance") - 10)

    atomic(enqueue)("events", None)
    with running(worker_calling(handle, kind)):
        wait_until(lambda: totals()[0] == 90)
    assert attempts == [1, 1]


@pytest.mark.skipif(POOLED, reason="Django refuses CONN_MAX_AGE with a pool")
@pytest.mark.parametrize("kind", ["plain", "async"])
def test_a_connection_that_grew_too_old_while_idle_is_replaced(kind, monkeypatch):
    monkeypatch.setitem(connection.settings_dict, "CONN_MAX_AGE", 3600)
    used = []
    worker = worker_calling(lambda _: used.append((ask(SESSION), connections["default"])), kind)
    with running(worker):
        for _ in range(2):
            atomic(enqueue)("events", None)
            wait_until(lambda: totals()[1] == 0)
            used[0][1].close_at = 0
    assert used[0][0] != used[1][0]


@pytest.mark.skipif(POOLED, reason="the pool chooses")
@pytest.mark.parametrize("kind", ["plain", "async"])
def test_messages_do_not_each_connect_anew(kind):
    sessions = set()
    atomic(enqueue_many)("events", range(50), key="k")
    worker_calling(lambda _: sessions.add(ask(SESSION)), kind).run(until_idle=True)
    assert 1 <= len(sessions) <= 5  # One for each thread that took a turn.


@pytest.mark.parametrize("kind", ["plain", "async"])
def test_a_block_that_a_handler_left_open_is_rolled_back(kind):
    def handle(message):
        if message.payload == 1:
            transaction.atomic().__enter__()
        Account.objects.update(balance=F("balance") - message.payload)

    atomic(enqueue_many)("events", [1, 10], key="k")
    worker_calling(handle, kind).run(until_idle=True)
    assert totals() == (90, 0)


def test_a_slow_query_stalls_no_other_async_message():
    worker, started, read = onceward.Worker(database()), threading.Event(), []

    def slow():
        started.set()
        Account.objects.update(balance=1)

    async def handle(message):
        if message.payload == "slow":
            await sync_to_async(slow)()
        else:
            read.append((await Account.objects.aget()).balance)

    for queue in ("reports", "pings"):
        worker.handler(queue)(handle)
    with running(worker), account_locked():
        atomic(enqueue)("reports", "slow")
        assert started.wait(20)
        atomic(lambda: [enqueue(queue, None) for queue in ("reports", "pings")])()
        wait_until(lambda: read == [100, 100])


def test_the_next_message_does_not_wait_for_a_query_that_outran_its_timeout():
    worker, read = onceward.Worker(database()), []

    @worker.handler("events", concurrency=1, timeout=1, retry=onceward.retry(on=OSError))
    async def handle(message):
        if message.payload == "slow":
            await Account.objects.aupdate(balance=1)
        read.append((await Account.objects.aget()).balance)

    atomic(enqueue_many)("events", ["slow", "quick"])
    with running(worker), account_locked():
        wait_until(lambda: read == [100])
    wait_until(lambda: totals()[0] == 1)
    elsewhere("delete from onceward_parked")


@pytest.mark.parametrize("slots", [1, 32])
def test_what_an_async_message_sets_is_its_own_even_on_a_shared_thread(slots):
    worker, seen = onceward.Worker(database(), slots=slots), {}

    @worker.handler("events", concurrency=4)
    async def handle(message):
        before = await sync_to_async(ask)(SHOW)
        await sync_to_async(ask)(SET.format(message.payload))
        after = await asyncio.create_task(sync_to_async(ask)(SHOW))
        seen[message.payload] = before, after

    atomic(enqueue_many)("events", list("abcdefgh"))
    worker.run(until_idle=True)
    assert seen == {tenant: (None, tenant) for tenant in "abcdefgh"}


def test_an_async_messages_open_block_takes_in_no_other_messages_writes():
    worker = onceward.Worker(database(), slots=1)

    @worker.handler("events", concurrency=4)
    async def handle(message):
        await sync_to_async((block := transaction.atomic()).__enter__)()
        await Account.objects.aupdate(balance=F("balance") - message.payload)
        await sync_to_async(transaction.set_rollback)(message.payload != 10)
        await sync_to_async(block.__exit__)(None, None, None)

    atomic(enqueue_many)("events", [1, 10, 2, 3])
    worker.run(until_idle=True)
    assert totals() == (90, 0)


def test_many_async_messages_run_at_once_on_few_connections():
    worker, threads, all_asked = onceward.Worker(database(), slots=2), set(), asyncio.Barrier(40)

    @worker.handler("events", concurrency=40)
    async def handle(_):
        await Account.objects.aget()
        thread = await sync_to_async(threading.current_thread)()
        await all_asked.wait()
        await Account.objects.aupdate(balance=F("balance") - 1)
        assert thread is await sync_to_async(threading.current_thread)()
        threads.add(thread)

    atomic(enqueue_many)("events", range(40))
    worker.run(until_idle=True)
    assert totals() == (60, 0) and len(threads) == 2


@pytest.mark.skipif(POOLED, reason="the pool is the tighter bound")
def test_async_handlers_of_many_queues_keep_within_the_workers_bound():
    worker, wrappers, counts = onceward.Worker(database(), slots=2), set(), []

    def count_connections():
        wrappers.add(connections["default"])
        Account.objects.count()
        counts.append(sum(wrapper.connection is not None for wrapper in wrappers.copy()))

    async def handle(_):
        await sync_to_async(count_connections)()

    for number in range(8):
        worker.handler(f"queue-{number}", concurrency=4)(handle)
        atomic(enqueue_many)(f"queue-{number}", range(4))
    worker.run(until_idle=True)
    assert len(counts) == 32 and max(counts) <= 2 + 4
    assert all(wrapper.connection is None for wrapper in wrappers)


def test_a_task_that_outlives_its_message_can_still_query():
    worker, tasks, go = onceward.Worker(database()), [], asyncio.Event()

    async def later():
        await go.wait()
        return [account.balance async for account in Account.objects.aiterator()]

    @worker.handler("events")
    async def handle(message):
        if message.payload == "start":
            tasks.append(asyncio.create_task(later()))
        else:
            go.set()
            await tasks[0]

    atomic(enqueue_many)("events", ["start", "finish"], key="k")
    worker.run(until_idle=True)
    assert tasks[0].result() == [100]
