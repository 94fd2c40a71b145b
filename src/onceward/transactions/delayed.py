"""Replaces and cancels messages that are still delayed.

A name has a row of its own, whose lock makes its writers take turns. A worker promotes a message by
deleting it, as these do, so only one of them can succeed.
"""

from operator import itemgetter
from uuid import UUID

from onceward.message.ids import NO_KEY, new_id
from onceward.message.outgoing import Batch
from onceward.message.priorities import split_name
from onceward.message.slots import slot_of
from onceward.stores.borrowing import Exchange
from onceward.stores.calls import AnyCall
from onceward.stores.operations.transactions import delayed
from onceward.transactions.hold import Hold


def replacements(batch: Batch) -> list[AnyCall]:
    """Of each name's messages the last. Names are locked in order, so batches cannot deadlock."""
    calls: list[AnyCall] = []
    latest = sorted({name: n for n, name in enumerate(batch.names)}.items())
    keys = [key for _, n in latest if (key := batch.keys[n])]
    if len(set(keys)) < len(keys):  # A key's messages must be stored in the order they came in.
        for name, n in latest:
            slot = slot_of(batch.queue, name)
            calls.append(delayed.lock_name(slot, batch.queue, name, batch.ids[n]))
        latest.sort(key=itemgetter(1))
    for name, n in latest:
        slot, timing = slot_of(batch.queue, name), (batch.due or 0.0, batch.max_delay or 0.0)
        message = (batch.lanes[n], batch.ids[n], batch.keys[n], batch.payloads[n])
        calls += [
            delayed.take_name(slot, batch.queue, name, batch.ids[n], *timing),
            delayed.cancel_replaced(slot),
            delayed.delay_named(slot, batch.stored_queue, batch.headers, *message),
        ]
    return calls


def cancellation(queue: str, name: str) -> Exchange[bool]:
    """`name` is taken for an id first, if it looks like one."""
    if id := as_id(name):
        for stored_queue, headers in (yield delayed.find_delayed(id)):
            is_reservation = headers == Hold(id, queue).headers("cancel")
            if split_name(stored_queue)[0] == queue and not is_reservation:
                # Or the name's next message would count its `max_delay` from this one.
                for (its_name,) in (yield delayed.find_name(id)):
                    yield delayed.free_name(slot_of(queue, its_name), id)
                return bool((yield delayed.cancel_delayed(id)))
    slot = slot_of(queue, name)
    yield delayed.take_name(slot, queue, name, new_id(NO_KEY), 0.0, 0.0)
    return bool((yield delayed.cancel_replaced(slot)))


def as_id(text: str) -> str | None:
    try:
        return str(UUID(text))
    except ValueError:
        return None
