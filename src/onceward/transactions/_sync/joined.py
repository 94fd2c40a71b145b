# Generated from ../_async/joined.py by scripts/generate_sync.py.
"""Enqueues in a transaction that the application began, and will end, by itself."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from typing import Any, Unpack
from weakref import WeakSet

from onceward.errors import TransactionError
from onceward.message import outgoing
from onceward.message.outgoing import Batch, Key, Sending
from onceward.stores._sync.schema import check_schema
from onceward.stores.base import Call, Rows
from onceward.stores.guests import Guest, guest_of
from onceward.stores.literals import largest_payload
from onceward.stores.translate import translate
from onceward.transactions.context import current
from onceward.transactions.outbox import inserts, queues_to_wake

_ALWAYS_FITS = largest_payload(1 << 20)
_checked: WeakSet[object] = WeakSet()


class Joined:
    """Inserts at once, and never commits or rolls back."""

    def __init__(self, target: object) -> None:
        self._target = target

    def enqueue(
        self,
        queue: str,
        payload: object,
        *,
        key: Key | None = None,
        dedupe: Key | None = None,
        **options: Unpack[Sending],
    ) -> str:
        return (self._insert(outgoing.one(queue, payload, key, dedupe, **options)))[0]

    def enqueue_many(
        self,
        queue: str,
        payloads: Iterable[Any],
        *,
        key: Key | Callable[[Any], Key | None] | None = None,
        dedupe: Callable[[Any], Key] | None = None,
        **options: Unpack[Sending],
    ) -> list[str]:
        return self._insert(outgoing.many(queue, payloads, key, dedupe, **options))

    def _insert(self, batch: Batch) -> list[str]:
        tx = current.get()
        if tx and tx._open and any(other.queue == batch.queue for other in tx._pending.messages):
            raise TransactionError(
                "This message would overtake those that tx.enqueue holds for the same queue. "
                "Use tx.enqueue for it too."
            )
        guest = guest_of(self._target)
        run = partial(_run, guest)
        if guest.raw not in _checked:
            if guest.dialect == "sqlite":
                with suppress(Exception):  # Whatever is wrong, the next statements say it better.
                    run(("take_write_lock",))
            check_schema(run)
            with suppress(TypeError):  # No weak reference, so it is checked every time.
                _checked.add(guest.raw)
        if guest.dialect == "mysql" and any(len(p) > _ALWAYS_FITS for p in batch.payloads):
            [[(limit,)]] = run(("packet_limit",))  # Past it, the server would hang up.
            batch.check_size(largest_payload(limit))
        run(*inserts([batch]))
        # Inside the transaction, for want of a hook after it; rare enough not to slow commits.
        run(*[("wake", queue) for queue in queues_to_wake([batch])])
        return batch.ids


def _run(guest: Guest, *calls: Call) -> list[Rows]:
    results = []
    for call in calls:
        for step in translate(guest.dialect, guest.paramstyle, call):
            rows = guest.execute(step)
        results.append(rows)
    return results
