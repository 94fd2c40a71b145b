from django.core.mail import send_mail

import onceward
from library.models import Entry, Loan
from onceward.integrations.django import atomic, database, enqueue

worker = onceward.Worker(database())


@atomic
def confirm():
    send_mail("Lent", "Enjoy it", "desk@example.com", ["reader@example.org"])


@atomic
def lend():
    loan = Loan.objects.create()
    confirm()
    for queue in ("plain", "async", "transactional"):
        enqueue(queue, loan.pk, dedupe="loan")
    return loan.pk


@atomic(using="archive")
def archive():
    enqueue("archived", Entry.objects.create().pk, using="archive")


@worker.handler("plain")
def look(message):
    Loan.objects.get(pk=message.payload)


@worker.handler("async")
async def remind(message):
    await Loan.objects.filter(pk=message.payload).aupdate(reminded=True)


@worker.handler("transactional", transactional=True)
def confirm_again(tx, message):
    confirm()
