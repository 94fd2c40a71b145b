"""Takes one safeguard out of Onceward, in this process only, to show that the checker notices."""

import math
from time import sleep

from onceward.schedules import firing
from onceward.stores.operations import transactions as operations
from onceward.stores.records import Member
from onceward.transactions import delayed
from onceward.transactions._async import producer as async_producer
from onceward.transactions._async.receipts import AsyncReceipts
from onceward.transactions._sync import producer
from onceward.transactions._sync.receipts import Receipts
from onceward.worker.lease import Lease
from onceward.worker.queue.delivery import Delivery
from onceward.worker.queue.gate import Gate
from onceward.worker.queue.scheduler import Scheduler
from onceward.workflows._sync.recording import Recording


def receipts():
    """Take a lost reply to COMMIT for a rollback, as an ordinary retry loop does."""

    async def rolled_back(*_):
        return False

    Receipts.recover = lambda *_: False
    AsyncReceipts.recover = rolled_back


def fencing():
    """A worker that has lost its lease is neither stopped nor refused."""
    lease, survey = Gate.lease, Delivery.survey

    def survey_with_self(delivery, lanes):
        found = survey(delivery, lanes)
        others = [member for member in found.workers if member.id != delivery.lease]
        found.workers = sorted([*others, Member(delivery.lease, False, 0)])
        return found

    Gate.lease = lambda gate, until: lease(gate, math.inf)
    Delivery._write = Delivery._read
    Delivery.survey = survey_with_self
    Lease.lost = property(lambda lease: not lease.id)


def parking():
    """A key's new messages do not wait behind its failed one."""
    take_incoming = Scheduler.take_incoming

    def none_blocked(scheduler):
        rows, blocked = take_incoming(scheduler)
        return rows + blocked, []

    Scheduler.take_incoming = none_blocked


def claims():
    """A lane's next owner does not see what the last one is still running."""
    list_claims = Delivery.list_claims
    Delivery.list_claims = lambda self: [c for c in list_claims(self) if c.lease == self.lease]


def cancel():
    """`cancel` answers for the message that it found, and not for the one that it deleted."""
    cancellation = delayed.cancellation

    def by_sight(queue, name):
        found = delayed._as_id(name) and (yield operations.delayed.find_delayed(name))
        return (yield from cancellation(queue, name)) or bool(found)

    producer.cancellation = async_producer.cancellation = by_sight


def ticks():
    """A worker enqueues a tick without checking that no other has."""
    firing.unchanged = lambda rows: operations.receipts.clock()


def checkpoints():
    """A transaction step commits, and its checkpoint follows a moment later."""
    perform = Recording.perform

    def apart(recording, action, **options):
        def step():
            recording._services.transact(recording._handler, action.function)
            sleep(1)

        plain = action._replace(function=step, transactional=False)
        # Not the steps that cancel or reject, so that nothing differs without a fault.
        is_apart = action.transactional and action.name in ("a", "b")
        return perform(recording, plain if is_apart else action, **options)

    Recording.perform = apart


SAFEGUARDS = {
    each.__name__: each for each in (receipts, fencing, parking, claims, cancel, ticks, checkpoints)
}
# The promise that rests on each.
PROMISES = {
    "receipts": "Once",
    "fencing": "Effects",
    "parking": "In order",
    "claims": "Claims",
    "cancel": "Cancels",
    "ticks": "Ticks",
    "checkpoints": "Sagas",
}
