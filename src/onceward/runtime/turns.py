"""A semaphore that serves threads and tasks alike, in the order in which they asked.

With an ordinary one, whoever has just left gets back in before a waiter has woken up.
"""

import asyncio
import threading
from collections.abc import Callable
from contextlib import suppress

_MOST_OVERTAKEN = 7


class Turn:
    """Asked for when it is made. `end` gives it up, whether or not it has come yet."""

    expired = False

    def __init__(self, turns: "Turns", owner: object, rank: int) -> None:
        self._turns = turns
        self.owner, self.rank, self.overtaken = owner, rank, 0
        self.wake: Callable[[], object] = lambda: None

    @property
    def has_come(self) -> bool:
        return self in self._turns.holding

    def wait(self, seconds: float = -1) -> bool:
        """Whether it came in time."""
        if not self.has_come:
            (woken := threading.Lock()).acquire()
            self.wake = woken.release
            if not self.has_come:
                woken.acquire(timeout=seconds)
        return self.has_come

    async def async_wait(self) -> None:
        woken, loop = asyncio.Event(), asyncio.get_running_loop()
        self.wake = lambda: loop.call_soon_threadsafe(woken.set)
        if not self.has_come:
            await woken.wait()

    def end(self) -> None:
        self._turns.end(self)

    abort = end  # For the watchdog.


class Turns:
    def __init__(self, count: int) -> None:
        self._count = count
        self._lock = threading.Lock()
        self.holding: set[Turn] = set()
        self.waiting: dict[Turn, None] = {}

    def ask(self, owner: object = None, rank: int = 0) -> Turn:
        """It changes places with its owner's turns of a lower rank, a few times with each."""
        turn = Turn(self, owner, rank)
        with self._lock:
            if len(self.holding) < self._count:
                self.holding.add(turn)
            elif owner is None:
                self.waiting[turn] = None
            else:
                self._line_up(turn)
        return turn

    def _line_up(self, last: Turn) -> None:
        line = list(self.waiting)
        for place, other in enumerate(line):
            is_lower = other.rank < last.rank and other.owner is last.owner
            if is_lower and other.overtaken < _MOST_OVERTAKEN:
                other.overtaken += 1
                line[place], last = last, other
        self.waiting = dict.fromkeys([*line, last])

    def end(self, turn: Turn) -> None:
        with self._lock:
            self.waiting.pop(turn, None)
            self.holding.discard(turn)
            if not self.waiting or len(self.holding) == self._count:
                return
            del self.waiting[heir := next(iter(self.waiting))]
            self.holding.add(heir)
        with suppress(RuntimeError):  # Its event loop has closed.
            heir.wake()
