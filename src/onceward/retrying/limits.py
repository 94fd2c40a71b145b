"""Limits that several policies can share: a retry budget and a circuit breaker."""

from _thread import allocate_lock  # threading.Lock, without the cost of importing threading
from collections import deque
from time import monotonic

from onceward.errors import CircuitOpen, ConfigurationError
from onceward.retrying.durations import Duration, positive_seconds


class RetryBudget:
    """Allows at most `retries` retries in any span of `per`. First attempts are free."""

    def __init__(self, *, retries: int = 10, per: Duration = 10) -> None:
        self.retries = _count(retries, "retries")
        self.per = positive_seconds(per, "per")
        self._spent: deque[float] = deque(maxlen=retries)
        self._lock = allocate_lock()

    def spend(self) -> bool:
        """Take one retry, if there is one left."""
        with self._lock:
            now = monotonic()
            if len(self._spent) == self.retries and now - self._spent[0] < self.per:
                return False
            self._spent.append(now)
            return True


class CircuitBreaker:
    """Opens after `failures` transient failures in a row, and then refuses attempts.

    One trial attempt goes through each `cooldown`, and closes the circuit if it succeeds.
    """

    def __init__(self, *, failures: int = 5, cooldown: Duration = 30) -> None:
        self.failures = _count(failures, "failures")
        self.cooldown = positive_seconds(cooldown, "cooldown")
        self._streak = 0
        self._next_trial = 0.0
        # Rises on opening and closing, so that a slow attempt from before changes nothing.
        self._era = 0
        self._lock = allocate_lock()

    @property
    def is_open(self) -> bool:
        return self._streak >= self.failures

    def admit(self) -> int:
        """Return a ticket for `record`, or raise `CircuitOpen`."""
        with self._lock:
            if self.is_open:
                now = monotonic()
                if now < self._next_trial:
                    raise CircuitOpen(self._next_trial - now)
                # Booked now, so that a trial that hangs or is cancelled blocks no later one.
                self._next_trial = now + self.cooldown
            return self._era

    def record(self, ticket: int, *, failed: bool) -> None:
        with self._lock:
            if ticket != self._era:
                return
            was_open = self.is_open
            self._streak = self._streak + 1 if failed else 0
            if self.is_open:
                self._next_trial = monotonic() + self.cooldown
            if self.is_open != was_open:
                self._era += 1


def _count(value: int, name: str) -> int:
    if type(value) is not int or value < 1:
        raise ConfigurationError(f"{name} must be a whole number, 1 or more; got {value!r}.")
    return value
