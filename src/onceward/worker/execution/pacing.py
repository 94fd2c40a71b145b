"""Keeps transactional handlers from taking all that the application shares with them."""

from collections.abc import Iterator
from contextlib import contextmanager
from time import monotonic, time

from onceward.runtime.turns import Turn, Turns
from onceward.stores.base import Store
from onceward.worker.handler import Handler

# Connections beyond the worker's slots, for queues that start a message while every slot is taken.
SPARE = 4

# Our own connections try the write lock every few milliseconds, so a short rest lets them in.
_SHORT_REST, _SHORT_REST_EVERY = 0.004, 0.1
# SQLite's own wait, which any other connection uses, tries it only ten times a second.
LONG_REST, _LONG_REST_AFTER = 0.12, 0.25


class Pace:
    """A database with one writer has no queue for its lock: waiters poll. So handlers that write
    back to back must leave it free now and then, or nobody else would ever find it so.

    Only the handler whose turn it is uses this.
    """

    def __init__(self) -> None:
        self._ended = self._busy_since = self._rested_at = 0.0
        self._second = 0

    def short_rest(self) -> float:
        """How long to wait before BEGIN."""
        now = monotonic()
        if now > self._ended + LONG_REST:
            self._busy_since = now
        if now > self._ended + _SHORT_REST:
            self._rested_at = now
        elif now > self._rested_at + _SHORT_REST_EVERY:
            self._rested_at = now + _SHORT_REST
            return _SHORT_REST
        return 0

    def owes_long_rest(self) -> bool:
        """Once in each second of the clock, so that all the workers on a host rest together.

        Ask with the lock in hand, which shows that no other worker's handler is still running.
        """
        return int(time()) != self._second and monotonic() > self._busy_since + _LONG_REST_AFTER

    def rested(self) -> None:
        self._second, self._rested_at = int(time()), monotonic()

    def ended(self) -> None:
        self._ended = monotonic()


class Pacing:
    """One for a worker."""

    def __init__(self, store: Store, slots: int) -> None:
        self.pace = None if store.remote else Pace()
        most = slots + SPARE
        self._turns = Turns(1 if self.pace else min(store.connections_for_handlers() or most, most))

    def turns_of(self, handler: Handler) -> Turns | None:
        """A concurrency that the user chose is honoured, where the database allows it."""
        return self._turns if self.pace or handler.shares_slots else None

    @contextmanager
    def turn_for(self, handler: Handler) -> Iterator[Turn | None]:
        """For a transaction in the middle of a call. The block must wait for it."""
        turn = turns.ask() if (turns := self.turns_of(handler)) else None
        try:
            yield turn
        finally:
            if turn:
                if self.pace and turn.has_come:
                    self.pace.ended()
                turn.end()
