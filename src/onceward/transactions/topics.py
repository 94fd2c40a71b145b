"""Finds who subscribes to each publication, and changes subscriptions."""

from hashlib import blake2b
from itertools import compress

from msgspec import structs

from onceward import events
from onceward.message.ids import NO_KEY, new_id
from onceward.message.outgoing import Batch, check_queue, joined
from onceward.message.priorities import stored_name
from onceward.message.topics import check_subscriber, check_topic
from onceward.stores.borrowing import Exchange
from onceward.stores.calls import Call
from onceward.stores.operations.topics import copies, subscriptions, unheard
from onceward.transactions.context import log

_NOTE_EVERY = 60.0


def subscribing(queue: str, topic: str) -> Call[int]:
    return subscriptions.subscribe(check_topic(topic), check_subscriber(queue))


def unsubscribing(queue: str, topic: str) -> Call[int]:
    return subscriptions.unsubscribe(check_topic(topic), check_queue(queue))


def changed(call: Call[int]) -> Exchange[bool]:
    return bool((yield call))


def has_publications(batches: list[Batch]) -> bool:
    for batch in batches:  # noqa: SIM110  (Every commit asks, and `any` is slower.)
        if batch.subscribers is not None:
            return True
    return False


def addressed(batches: list[Batch]) -> Exchange[list[Batch]]:
    """Give each publication its subscribers, and return what there is to insert."""
    published = [batch for batch in batches if batch.subscribers is not None and batch.ids]
    queues: dict[str, list[str]] = {batch.queue: [] for batch in published}
    if queues:
        for topic, queue in sorted((yield subscriptions.find_subscribers(list(queues)))):
            queues[topic].append(queue)
    for batch in published:
        batch.subscribers = [stored_name(queue, batch.priority) for queue in queues[batch.queue]]
    if silent := [topic for topic in queues if not queues[topic]]:
        yield from _note_unheard(silent)
    inserted = []
    for batch in joined(batches):
        is_deduped = batch.subscribers and batch.dedupe_for
        inserted.append((yield from _without_repeats(batch)) if is_deduped else batch)
    return inserted


def _note_unheard(topics: list[str]) -> Exchange[None]:
    noted = {topic for (topic,) in (yield unheard.find_unheard(topics, -_NOTE_EVERY))}
    for topic in topics:
        events.emit("topic.unheard", topic=topic)
        if topic not in noted:
            log.warning("No queue subscribes to %r, so what is published to it is dropped.", topic)
            yield unheard.note_unheard(new_id(NO_KEY), topic)


def _without_repeats(batch: Batch) -> Exchange[Batch]:
    """A topic has its own dedupe keys, under a short name that no queue can have."""
    scope = "#" + blake2b(batch.queue.encode(), digest_size=16).hexdigest()
    rows = yield copies.claim_dedupe(scope, batch.dedupe_keys, batch.ids, batch.dedupe_for or 0)
    won = {id for (id,) in rows}
    fresh = [id in won for id in batch.ids]
    columns = ("lanes", "ids", "keys", "payloads", "dedupe_keys")
    return structs.replace(batch, **{c: list(compress(getattr(batch, c), fresh)) for c in columns})
