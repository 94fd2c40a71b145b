"""What holds on every driver. test_drivers.py runs these."""

import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from email.message import EmailMessage
from functools import cache
from types import SimpleNamespace

import pytest
from django import test as django_test
from django.core.files.uploadedfile import SimpleUploadedFile
from django.core.management import CommandError, call_command
from django.db import DatabaseError, IntegrityError, connection, connections, transaction
from django.utils.functional import SimpleLazyObject

import onceward
from onceward import testing
from onceward.integrations import django as ours
from onceward.integrations.django import atomic, database, enqueue, enqueue_many
from onceward.testing import MailServer
from tests.django_.project import Account, elsewhere, totals

ENDLESS = "with recursive n(i) as (select 1 union all select i + 1 from n) select count(*) from n"


def withdraw(amount=10):
    account = Account.objects.get()
    account.balance -= amount
    account.save()
    enqueue("events", amount)
    return account.balance


def execute(sql):
    with connection.cursor() as cursor:
        cursor.execute(sql)


def test_migrating_over_existing_tables_keeps_their_messages():
    atomic(withdraw)()
    call_command("migrate", "onceward", "zero", verbosity=0)
    call_command("migrate", verbosity=0)
    assert totals() == (90, 1)


def test_an_error_undoes_writes_messages_and_hooks():
    hooks = []

    @atomic
    def fail():
        withdraw()
        transaction.on_commit(lambda: hooks.append("ran"))
        raise KeyError

    with pytest.raises(KeyError):
        fail()
    with transaction.atomic():
        pass
    assert (totals(), hooks) == ((100, 0), [])


def test_threads_lose_no_update():
    def spend(_):
        for _ in range(10):
            atomic(isolation="serializable")(withdraw)(1)
        connection.close()

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(spend, range(4)))
    assert totals() == (60, 40)


def test_a_nested_block_takes_its_messages_and_hooks_with_it():
    hooks = []

    @atomic
    def run():
        with suppress(IntegrityError), transaction.atomic():
            withdraw(1)
            transaction.on_commit(lambda: hooks.append("undone"))
            Account.objects.create(id=1, balance=0)
        with transaction.atomic():
            withdraw()
            transaction.on_commit(lambda: hooks.append(totals()))

    run()
    assert hooks == [(90, 1)]


def test_a_hook_that_fails_with_a_passing_error_causes_no_replay(caplog):
    def fail():
        raise onceward.TransactionTimeout("from the hook")

    @atomic
    def run():
        transaction.on_commit(fail)
        transaction.on_commit(atomic(withdraw))
        return withdraw()

    assert run() == 90
    assert totals() == (80, 2)
    assert "from the hook" in caplog.text


def swallow():
    with suppress(IntegrityError):
        Account.objects.create(id=1, balance=0)


@pytest.mark.parametrize("spoil", [swallow, lambda: transaction.set_rollback(True)])
def test_lost_work_is_never_reported_as_success(spoil):
    with pytest.raises(onceward.TransactionError, match="set_rollback"):
        atomic(lambda: (withdraw(), spoil()))()
    assert totals() == (100, 0)


def test_nothing_runs_after_the_function_rolls_back_by_itself():
    with pytest.raises(onceward.TransactionEnded):
        atomic(lambda: (withdraw(), execute("rollback"), withdraw()))()
    assert totals() == (100, 0)


def test_no_message_outlives_the_functions_own_rollback():
    with pytest.raises(onceward.TransactionEnded):
        atomic(lambda: (withdraw(), execute("rollback"), enqueue("events", 1)))()
    assert totals() == (100, 0)


def test_a_transaction_begun_in_place_of_ours_is_not_committed():
    def swap():
        withdraw()
        for sql in ("rollback", "begin"):
            connection.connection.cursor().execute(sql)

    with pytest.raises(onceward.TransactionEnded):
        atomic(swap)()
    assert totals() == (100, 0)


@pytest.mark.parametrize("outer", [transaction.atomic, atomic(using="other")])
def test_it_refuses_to_run_inside_a_plain_block_or_another_databases(outer):
    with pytest.raises(onceward.TransactionError, match="atomic"):
        outer(atomic(withdraw))()
    assert totals() == (100, 0)


def test_it_works_in_a_test_case_which_still_undoes_it():
    case, hooks = django_test.TestCase, []
    blocks = case._enter_atomics()
    try:
        with case.captureOnCommitCallbacks(execute=True):
            atomic(lambda: transaction.on_commit(lambda: hooks.append("ran")))()
            assert not hooks
        assert [atomic(withdraw).once("key")() for _ in range(2)] == [90, 90]
        with pytest.raises(onceward.TransactionError):
            atomic(lambda: (withdraw(), swallow()))()
        with pytest.raises(onceward.TransactionError, match="non_atomic_requests"):
            transaction.atomic(atomic(withdraw))()
        assert (Account.objects.get().balance, hooks) == (90, ["ran"])
    finally:
        case._rollback_atomics(blocks)
    assert totals() == (100, 0)


def test_topics_work_in_a_test_case():
    db = ours.database()
    worker, case = onceward.Worker(db), django_test.TestCase
    worker.handler("search", topics=["orders"])(lambda message: None)

    @atomic
    def run():
        assert ours.subscribe("audit", "orders")
        with suppress(KeyError), transaction.atomic():
            ours.publish("orders", "undone")
            raise KeyError
        ours.publish("orders", 1, key="k")
        assert ours.unsubscribe("audit", "orders")
        ours.publish_many("orders", [2, 3], key="k")

    blocks = case._enter_atomics()
    try:
        testing.subscribe(worker)
        run()
        assert [message.payload for message in testing.drain(worker)] == [1, 2, 3]
        assert [(m.queue, m.payload) for m in testing.enqueued(db)] == [("audit", 1)]
    finally:
        case._rollback_atomics(blocks)
    assert onceward.Admin(db).topics() == {}


def test_schedules_follow_djangos_atomic_blocks():
    with transaction.atomic():
        ours.schedule("kept", "events", cron="@yearly")
        with suppress(KeyError), transaction.atomic():
            ours.schedule("undone", "events", every=60)
            raise KeyError
    assert [each.name for each in onceward.Admin(ours.database()).schedules.list()] == ["kept"]
    with transaction.atomic():
        assert [ours.unschedule("kept"), ours.unschedule("kept")] == [True, False]


def test_a_once_key_applies_once():
    keyed = atomic(withdraw).once("key")
    assert keyed(10) == keyed(amount=10) == 90
    with pytest.raises(onceward.KeyReused):
        keyed(20)
    assert totals() == (90, 1)


def test_using_names_the_database():
    @atomic(using="other")
    def run():
        assert connections["other"].in_atomic_block and not connection.in_atomic_block
        enqueue_many("events", [1, 2], key=str, using="other")
        assert Account.objects.using("other").update(balance=1)

    run()
    assert totals() == (1, 2)


def test_an_iterator_streams_inside_it():
    assert atomic(lambda: [account.balance for account in Account.objects.iterator()])() == [100]


def test_read_only_refuses_writes_and_leaves_the_connection_writable():
    with pytest.raises(DatabaseError, match=r"read-?only"):
        atomic(read_only=True)(withdraw)()
    assert atomic(withdraw)() == 90


def test_a_statement_timeout_stops_the_statement():
    with pytest.raises(DatabaseError, match=r"interrupted|statement timeout"):
        atomic(statement_timeout=0.05)(execute)(ENDLESS)


def test_an_attempt_past_its_timeout_is_undone_and_replayed():
    attempts = []

    @atomic(timeout=0.5)
    def run():
        attempts.append(withdraw())
        if len(attempts) == 1:
            elsewhere("update bank_account set balance = balance")  # Waits for our lock.
            time.sleep(0.05)
            withdraw()

    run()
    assert totals() == (90, 1)
    assert len(attempts) > 1


def test_an_interrupt_leaves_no_transaction_open():
    def interrupted():
        withdraw()
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        atomic(interrupted)()
    assert atomic(withdraw)() == 90


@pytest.mark.parametrize("wrong", ["other", lambda: (yield), Account.objects.all().aget])
def test_only_plain_functions_are_decorated(wrong):
    with pytest.raises(onceward.ConfigurationError, match="plain function"):
        atomic(wrong)


def test_habits_from_djangos_atomic_are_told_what_to_write():
    with pytest.raises(onceward.ConfigurationError, match="into a function"), atomic():
        withdraw()
    with pytest.raises(onceward.ConfigurationError, match="Only Django's atomic takes durable="):
        atomic(durable=True)
    with pytest.raises(onceward.ConfigurationError, match="Account is a class"):
        atomic(Account)
    with pytest.raises(onceward.TransactionError, match=r"database 'default'.*Use @atomic"):
        enqueue("events", 1)
    assert totals() == (100, 0)


def test_a_handlers_connection_is_reused_and_closed_with_its_thread():
    atomic(enqueue_many)("events", [1, 2, 3], key="k")
    worker, used = onceward.Worker(database()), []

    @worker.handler("events", concurrency=1)
    def handle(message):
        Account.objects.get()
        used.append((threading.current_thread(), connections["default"], connection.connection))

    worker.run(until_idle=True)
    assert len(used) == 3
    [(thread, wrapper, _)] = set(used)
    thread.join(10)
    assert wrapper.connection is None


def test_status_counts_messages(capsys):
    atomic(withdraw)()
    call_command("onceward_status", "--json")
    assert json.loads(capsys.readouterr().out)["queues"]["events"]["ready"] == 1
    with pytest.raises(CommandError, match="DATABASES"):
        call_command("onceward_status", "--database=missing")


def test_relay_delivers_mail():
    message = EmailMessage()
    message["From"], message["To"] = "from@example.com", "to@example.com"
    atomic(lambda: onceward.mail.send(onceward.join(connection), message))()
    with MailServer() as server:
        call_command("onceward_relay", "mail", server.url, "--until-idle")
    assert server.recipients == ["to@example.com"]


def test_relay_takes_a_rate_and_serves_metrics(capfd):
    relay = "onceward_relay", "events", "stdout:", "--until-idle"
    call_command(*relay, "--rate=100/s", "--metrics-port=0")
    assert "Serving /metrics and /healthz on 127.0.0.1" in capfd.readouterr().err
    with pytest.raises(CommandError, match="rate"):
        call_command(*relay, "--rate=fast")
    with pytest.raises(CommandError, match="65535"):
        call_command(*relay, "--metrics-port=65536")


def replayed(fn, *args):
    """Call `fn` with a first attempt that fails at its end."""
    failures = [KeyError]

    @atomic(retry=onceward.retry(on=KeyError, attempts=2))
    def attempt(*args):
        fn(*args)
        if failures:
            raise failures.pop()

    attempt(*args)


@pytest.mark.parametrize("way", ["argument", "closure", "attribute", "lazy", "query set"])
def test_an_instance_that_the_call_brings_is_changed_once(way):
    account = Account.objects.get()
    account.balance += 1000
    request = SimpleNamespace(account=account)
    lazy = SimpleNamespace(account=SimpleLazyObject(cache(Account.objects.get)))
    given, reach = {
        "argument": (account, lambda given: given),
        "closure": (None, lambda _: account),
        "attribute": (request, lambda given: given.account),
        "lazy": (lazy, lambda given: given.account),
        "query set": (Account.objects.all(), lambda given: next(iter(given))),
    }[way]

    def take(given):
        reached = reach(given)
        reached.balance -= 10
        reached.save()

    replayed(take, given)
    assert totals() == (90 if way in ("lazy", "query set") else 1090, 0)


def test_a_step_that_is_retried_changes_its_instance_once():
    failures = [KeyError]

    def take(tx, account):
        account.balance -= 10
        account.save()
        if failures:
            raise failures.pop()

    again = onceward.retry(on=KeyError, attempts=2)
    database().run(lambda tx: tx.step(take, Account.objects.get(), retry=again))
    assert totals() == (90, 0)


def upload(content):
    return django_test.RequestFactory().post("/", {"amounts": SimpleUploadedFile("a", content)})


@pytest.mark.parametrize("parsed_by_middleware", [False, True])
def test_a_replayed_view_reads_its_upload_from_the_start(parsed_by_middleware):
    def view(request):
        for amount in request.FILES["amounts"].read().split():
            withdraw(int(amount))

    request = upload(b"10 20")
    if parsed_by_middleware:
        assert not request.POST
    replayed(view, request)
    assert totals() == (70, 2)


def test_a_view_that_closed_its_upload_is_not_replayed():
    with pytest.raises(KeyError) as raised:
        replayed(lambda request: request.FILES["amounts"].close(), upload(b"10"))
    assert "upload" in raised.value.__notes__[0]


def test_a_new_instance_is_new_again_for_a_replay():
    newcomer, seen = Account(id=2, balance=5), []
    replayed(lambda: (seen.append(newcomer._state.adding), newcomer.save()))
    assert (seen, Account.objects.count()) == ([True, True], 2)


@pytest.mark.parametrize("way", ["atomic", "savepoint", "sql", "tx"])
def test_every_kind_of_savepoint_takes_every_kind_of_message_and_hook(way):
    hooks = []

    def doomed(tx):
        tx.enqueue("ours", 1)
        enqueue("djangos", 1)
        tx.after_commit(lambda: hooks.append("ours"))
        transaction.on_commit(lambda: hooks.append("Django's"))

    def work(tx):
        transaction.on_commit(lambda: hooks.append("kept"))
        if way == "savepoint":
            name = transaction.savepoint()
            doomed(tx)
            transaction.savepoint_rollback(name)
        elif way == "sql":
            execute("savepoint s")
            doomed(tx)
            execute("rollback to savepoint s")
        else:
            with suppress(IntegrityError), tx.savepoint() if way == "tx" else transaction.atomic():
                doomed(tx)
                Account.objects.create(id=1, balance=0)
        withdraw()

    database().run(work)
    assert (hooks, totals()) == (["kept"], (90, 1))
