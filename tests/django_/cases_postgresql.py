"""What needs a server. test_drivers.py runs these."""

from contextlib import suppress
from itertools import count
from uuid import uuid4

import pytest
from asgiref.sync import sync_to_async
from django.core.signals import request_finished
from django.db import Error, connection, transaction

import onceward
from onceward.integrations.django import atomic, database, enqueue, enqueue_many
from onceward.testing import Cut
from tests.django_.cases import execute, withdraw
from tests.django_.project import Account, elsewhere, totals

STALLS = (Cut.STALL, Cut.STALL_AFTER)


def lose_connection():
    elsewhere(f"select pg_terminate_backend({connection.connection.info.backend_pid}, 5000)")


@pytest.mark.parametrize("no_key", [False, True])
def test_an_iterator_can_lock_its_rows(no_key):
    @atomic
    def run():
        rows = Account.objects.select_for_update(no_key=no_key).iterator()
        balances = [account.balance for account in rows]
        elsewhere(
            "update bank_account set balance = 0 "
            "where id in (select id from bank_account for update skip locked)"
        )
        return balances

    assert (run(), totals()) == ([100], (100, 0))


def test_100_less_10_under_a_forced_conflict_is_90_with_one_message():
    attempts, hooks = [], []

    @atomic(isolation="repeatable read")
    def run():
        account = Account.objects.get()
        account.balance -= 10
        enqueue("events", "withdrawn")
        transaction.on_commit(lambda: hooks.append("ran"))
        attempts.append(account.balance)
        if len(attempts) == 1:
            elsewhere("update bank_account set balance = balance")
        account.save()

    run()
    assert (totals(), attempts, hooks) == ((90, 1), [90, 90], ["ran"])


@pytest.mark.parametrize("kind", Cut)
def test_a_cut_at_any_step_applies_once_and_runs_the_hook_once(proxy, kind):
    hooks = []

    @atomic(**{"timeout": 0.3, "commit_timeout": 0.3} if kind in STALLS else {})
    def run(step):
        transaction.on_commit(lambda: hooks.append(step))
        with transaction.atomic():
            return withdraw()

    for step in count(1):
        connection.close()
        if kind in STALLS:  # Connecting is timed by Django's connect_timeout, not by us.
            atomic(enqueue_many)("events", [])
        cut = proxy.cut(kind, step=step)
        assert run(step) == 100 - 10 * step
        proxy.disarm()
        if fired := cut.fired:
            cut.release()
            if kind is Cut.REQUEST_LATE:
                cut.wait_for_answer()
        assert (totals(), hooks) == ((100 - 10 * step, step), [*range(1, step + 1)]), cut
        if not fired:
            break
    assert step > 6


def test_a_swallowed_error_in_raw_sql_is_not_success():
    @atomic
    def run():
        withdraw()
        with suppress(Error):
            execute("select 1 / 0")

    with pytest.raises(onceward.TransactionError, match="swallowed"):
        run()
    assert totals() == (100, 0)


def test_a_lost_connection_is_replayed_even_if_swallowed():
    attempts = []

    @atomic
    def run():
        attempts.append(withdraw())
        if len(attempts) == 1:
            lose_connection()
            with suppress(Error), transaction.atomic():
                Account.objects.get()

    run()
    assert (totals(), attempts) == ((90, 1), [90, 90])


def test_a_connection_that_died_while_idle_costs_no_attempt():
    Account.objects.get()
    lose_connection()
    assert atomic(retry=onceward.retry(on=KeyError, attempts=1))(withdraw)() == 90


def test_a_connection_to_a_demoted_primary_is_discarded():
    connection.ensure_connection()
    connection.connection.cursor().execute("set default_transaction_read_only = on")
    assert atomic(retry=onceward.retry(on=KeyError, attempts=2))(withdraw)() == 90


def test_djangos_isolation_level_is_the_default(monkeypatch):
    @atomic
    def level():
        with connection.cursor() as cursor:
            cursor.execute("show transaction_isolation")
            return cursor.fetchone()

    connection.close()
    monkeypatch.setitem(connection.settings_dict, "OPTIONS", {"isolation_level": 3})
    expected = {"psycopg": "repeatable read", "psycopg2": "serializable"}
    assert level() == (expected[connection.Database.__name__],)
    connection.close()


def test_a_handler_does_not_inherit_a_broken_connection():
    atomic(enqueue_many)("events", ["break", "use"], key="k")
    worker, balances = onceward.Worker(database()), []

    @worker.handler("events", concurrency=1)
    def handle(message):
        with suppress(Error):
            balances.append(Account.objects.get().balance)
            if message.payload == "break":
                lose_connection()
                Account.objects.get()

    worker.run(until_idle=True)
    assert balances == [100, 100]


def test_nor_does_an_async_handler():
    atomic(enqueue_many)("events", ["break", "use"], key="k")
    worker, balances = onceward.Worker(database()), []

    @worker.handler("events")
    async def handle(message):
        with suppress(Error):
            balances.append((await Account.objects.aget()).balance)
            if message.payload == "break":
                await sync_to_async(lose_connection)()
                await Account.objects.aget()

    worker.run(until_idle=True)
    assert balances == [100, 100]


def test_a_conflict_caught_around_a_nested_atomic_replays():
    seen = []

    @atomic(isolation="repeatable read")
    def run():
        seen.append(Account.objects.get().balance)
        if len(seen) == 1:
            elsewhere("update bank_account set balance = 200")
        with suppress(Error), transaction.atomic():
            withdraw()

    run()
    assert (seen, totals()) == ([100, 200], (190, 1))


def test_a_lock_that_is_refused_inside_one_does_not():
    outcomes = []

    @atomic
    def run():
        try:
            with transaction.atomic():
                Account.objects.select_for_update(nowait=True).get()
        except Error:
            outcomes.append("busy")

    with transaction.atomic("other"):
        Account.objects.using("other").select_for_update().get()
        run()
    assert outcomes == ["busy"]


def test_a_setting_goes_back_to_what_the_request_had():
    execute("set app.tenant = 'of the request'")
    atomic(execute)("set app.tenant = 'of the function'")
    with connection.cursor() as cursor:
        cursor.execute("show app.tenant")
        assert cursor.fetchone() == ("of the request",)
    connection.close()


def test_a_message_does_not_follow_a_tenants_search_path():
    with transaction.atomic():
        execute("set local search_path = acme")
        enqueue("events", 1)
    assert totals() == (100, 1)


@pytest.mark.parametrize("lost", ["before", "during", "at commit"])
def test_a_new_connection_gets_the_settings_that_the_request_had_made(proxy, lost):
    seen = []

    def look():
        with connection.cursor() as cursor:
            cursor.execute("select current_user::text, current_setting('app.tenant', true)")
            seen.append(cursor.fetchone())

    @atomic
    def run():
        look()
        if lost == "during" and len(seen) == 1:
            lose_connection()
            look()

    role = f"tenant_{uuid4().hex}"
    elsewhere(f"create role {role}; grant all on all tables in schema public to {role}")
    with connection.cursor() as cursor:
        for tenant in ("globex", "acme"):
            cursor.execute("select set_config('app.tenant', %s, false)", [tenant])
        cursor.execute(f"set role {role}")
    atomic(enqueue_many)("events", [])
    first = connection.connection
    if lost == "before":
        lose_connection()
    elif lost == "at commit":
        proxy.cut(Cut.REPLY_LOST, matching=b"COMMIT")
    run()
    look()
    assert connection.connection is not first
    assert set(seen) == {(role, "acme")}


def test_but_not_those_of_an_earlier_request():
    execute("set app.tenant = 'acme'")
    with pytest.raises(Error):
        atomic(retry=onceward.retry(on=(), attempts=1))(lambda: (lose_connection(), withdraw()))()
    request_finished.send(None)
    with connection.cursor() as cursor:
        cursor.execute("select current_setting('app.tenant', true)")
        assert cursor.fetchone() == (None,)


def test_a_connection_that_is_discarded_is_not_left_for_a_pool_to_keep(monkeypatch):
    connection.close()
    connection.ensure_connection()
    first = connection.connection
    with monkeypatch.context() as patch:
        patch.setattr(connection, "_close", lambda: None)  # With a pool, Django only gives it back.
        atomic(lambda: (execute("set local app.tenant = 'a'"), execute("set app.tenant = 'b'")))()
    assert first.closed


@pytest.mark.parametrize("through", ["Django", "the driver"])
def test_a_message_goes_with_a_savepoint_that_was_made_on_the_driver(through):
    @atomic
    def run():
        raw = connection.connection.cursor()
        raw.execute("savepoint early")
        enqueue("events", "undone")
        (execute if through == "Django" else raw.execute)("rollback to savepoint early")
        enqueue("events", "kept")

    run()
    assert elsewhere("select convert_from(payload, 'utf8') from onceward_messages") == [('"kept"',)]


def test_discarding_the_session_costs_one_replay_at_most():
    attempts = []
    send = atomic(lambda: attempts.append(enqueue("events", "hello")))
    for _ in range(10):
        send()
    execute("discard all")
    for _ in range(10):
        send()
    assert totals() == (100, 20)
    assert len(attempts) <= 21
