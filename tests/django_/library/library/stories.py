"""What each kind of test does. It fails if an earlier test has left anything behind."""

from contextlib import suppress

from django.core import mail
from django.db import connections, transaction

from library.lending import archive, confirm, lend, worker
from library.models import Entry, Loan
from onceward import Reject, Worker, workflow
from onceward.integrations.django import atomic, database, enqueue
from onceward.testing import (
    Clock,
    Signal,
    assert_enqueued,
    drain,
    enqueued,
    inject,
    reset,
    run_workflow,
    sweep_workflow,
)


def lending(work=drain):
    assert enqueued(database()) == []
    with inject(database(), "deadlock", at="commit"):
        loan = lend.once("key")()
    assert lend.once("key")() == loan == Loan.objects.get().pk
    assert len(mail.outbox) == 1
    assert_enqueued(database(), "plain", loan, count=1)
    work(worker)
    assert Loan.objects.get().reminded and len(mail.outbox) == 2
    with transaction.atomic():
        enqueue("left-behind", None)


def undone_mail():
    @atomic
    def fail():
        confirm()
        raise KeyError

    @atomic
    def catch():
        with suppress(KeyError):
            fail()

    catch()
    with suppress(KeyError):
        fail()
    assert mail.outbox == []


def archiving():
    assert enqueued(database("archive")) == []
    with inject(database("archive"), "deadlock", at="commit"):
        archive()
    assert_enqueued(database("archive"), "archived", Entry.objects.get().pk, count=1)
    assert enqueued(database()) == []
    assert "onceward_messages" not in connections["foreign"].introspection.table_names()


def waiting():
    later = Worker(database())
    later.handler("later", on_dead=lambda tx, message, error: enqueue("refunds", 1))(refuse)
    later.handler("ticks")(lambda message: None)
    later.schedule("twice", "ticks", every=1500)
    with Clock(database()) as clock:
        with transaction.atomic():
            enqueue("later", 1, delay=3600)
        assert drain(later) == []
        clock.advance(3600)
        assert [message.queue for message in drain(later)] == ["ticks", "ticks", "later"]
    assert [message.queue for message in enqueued(database())] == ["refunds"]


@workflow
def borrow(flow):
    loan = flow.transaction("lend", lambda tx: Loan.objects.create().pk)
    flow.sleep("read", 86400)
    return loan, flow.wait("returned", timeout=3600)


def borrowing():
    runner, signals = Worker(database()), [Signal("returned", "worn", after=88000)]
    assert run_workflow(runner, borrow, signals=signals) == (Loan.objects.get().pk, "worn")

    def forget():
        Loan.objects.all().delete()

    def check():
        assert Loan.objects.count() == 1

    assert sweep_workflow(runner, borrow, check, setup=forget, signals=signals) == 12
    with transaction.atomic():
        run = borrow.start(connections["default"])
        borrow.signal(connections["default"], run, "returned", "new")
    drain(runner, delayed=True)
    assert borrow.result(database(), run, timeout=0)[1] == "new"


def refuse(message):
    raise Reject


def resetting():
    with inject(database(), "deadlock", at=2):
        lend.once("key")()
    reset(database())
    assert enqueued(database()) == []
    lend.once("key")()
    assert (Loan.objects.count(), len(enqueued(database()))) == (2, 3)
