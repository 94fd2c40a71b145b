# Generated from ../_async/producer.py by scripts/generate_sync.py.
"""What `tx` and `join` both offer beyond `enqueue`, written once over a way to run a statement."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, TypeVar, Unpack

from onceward.message.outgoing import Batch, Key, check_key, check_queue
from onceward.schedules.definition import Scheduling, Startable, check_name, define
from onceward.schedules.storing import scheduling, unscheduling
from onceward.stores.borrowing import Exchange
from onceward.stores.calls import AnyCall
from onceward.transactions.delayed import cancellation
from onceward.transactions.topics import changed, subscribing, unsubscribing

T = TypeVar("T")


class Producer(ABC):
    def cancel(self, queue: str, name: Key) -> bool:
        """Remove the delayed message that has this name or id, if this transaction commits.

        True if it was still delayed, and so never starts.
        """
        return self._perform(cancellation(check_queue(queue), check_key(name, "A name")))

    def subscribe(self, queue: str, topic: str) -> bool:
        """Give `queue` a copy of what is published to `topic` from now on. True if that is new."""
        return self._perform(changed(subscribing(queue, topic)))

    def unsubscribe(self, queue: str, topic: str) -> bool:
        """Give `queue` no more copies. It keeps those that it has. True if it was subscribed."""
        return self._perform(changed(unsubscribing(queue, topic)))

    def schedule(
        self, name: Key, queue: str | Startable, **options: Unpack[Scheduling]
    ) -> None:
        """Make or change a schedule, whose ticks any worker enqueues, if this commits."""
        self._perform(scheduling(define(name, queue, options)))

    def unschedule(self, name: Key) -> bool:
        """Remove a schedule, and say whether there was one. Ticks that it has enqueued stay."""
        return self._perform(unscheduling(check_name(name)))

    @abstractmethod
    def _send(self, batch: Batch) -> object:
        """Enqueue it. The result is to be awaited if that runs a statement."""

    @abstractmethod
    def _perform(self, exchange: Exchange[T]) -> T:
        """Store the messages that wait for COMMIT, and then run its calls in the transaction."""


def drive(run: Callable[[AnyCall], Any], exchange: Exchange[T]) -> T:
    """`run` gives a call's rows."""
    try:
        call = next(exchange)
        while True:
            try:
                rows = run(call)
            except Exception as error:
                call = exchange.throw(error)
            else:
                call = exchange.send(rows)
    except StopIteration as end:
        result: T = end.value
        return result
