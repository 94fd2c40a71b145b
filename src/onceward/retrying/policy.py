"""The retry loop: as a decorator, around one call, or around a block."""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable, Iterator
from functools import wraps
from time import monotonic, sleep
from types import CoroutineType
from typing import Any, ParamSpec, Self, TypeVar, cast

from onceward import events
from onceward.errors import ConfigurationError
from onceward.retrying.backoff import Backoff, exponential, fixed, incremental
from onceward.retrying.detector import Detector, Transient
from onceward.retrying.durations import Duration, seconds
from onceward.retrying.functions import is_async, is_generator, name_of

P = ParamSpec("P")
R = TypeVar("R")
OnRetry = Callable[[int, float, Exception], object]


class DefaultDeadline(float):
    """A deadline that nobody chose. It suits a call that waits, but not a stored message."""


_DEFAULT_DEADLINE = DefaultDeadline(30)
_DEFAULT_BACKOFF = exponential(0.1, cap=5)
_BACKOFF_MAKERS: tuple[object, ...] = (fixed, incremental, exponential)
_OPTIONS = ("on", "attempts", "deadline", "backoff", "on_retry")


def retry(
    *,
    on: Transient,
    attempts: int | None = 5,
    deadline: Duration | None = _DEFAULT_DEADLINE,
    backoff: Backoff = _DEFAULT_BACKOFF,
    on_retry: OnRetry | None = None,
) -> Policy:
    """Make a policy that retries the errors named by `on`, and raises the last one as it was.

    `attempts` counts the first call. `deadline` runs from the start of that call: no wait
    ends after it, but a running attempt is not interrupted. None lifts either bound.
    `on_retry(attempts_made, delay, error)` is called before each wait.
    """
    return Policy(on=on, attempts=attempts, deadline=deadline, backoff=backoff, on_retry=on_retry)


class Policy:
    """Made by `retry`. It keeps no state between calls, so threads and tasks can share one."""

    __slots__ = _OPTIONS

    def __init__(
        self,
        *,
        on: Transient,
        attempts: int | None,
        deadline: Duration | None,
        backoff: Backoff,
        on_retry: OnRetry | None,
    ) -> None:
        if attempts is not None and (type(attempts) is not int or attempts < 1):
            raise ConfigurationError(
                f"attempts must be a whole number, 1 or more, or None; got {attempts!r}."
            )
        if not callable(backoff) or backoff in _BACKOFF_MAKERS:
            raise ConfigurationError(
                "backoff must be a function from failures to seconds, such as backoff.fixed(2) "
                f"or backoff.exponential(0.1); got {backoff!r}."
            )
        if on_retry is not None and (not callable(on_retry) or is_async(on_retry)):
            raise ConfigurationError(
                "on_retry must be a plain function of (attempts_made, delay, error); "
                f"got {on_retry!r}."
            )
        self.on = Detector(on)
        self.attempts = attempts
        self.deadline = (
            deadline
            if deadline is None or isinstance(deadline, DefaultDeadline)
            else seconds(deadline, "deadline")
        )
        self.backoff = backoff
        self.on_retry = on_retry

    def replace(self, **changes: Any) -> Policy:
        """Return a copy with some of `retry`'s options changed."""
        return Policy(**{option: getattr(self, option) for option in _OPTIONS} | changes)

    def next_delay(self, error: BaseException, attempts_made: int, elapsed: float) -> float | None:
        """Return the seconds to wait before the next attempt, or None to give up."""
        if not self.on(error) or (self.attempts is not None and attempts_made >= self.attempts):
            return None
        delay = seconds(self.backoff(attempts_made), "The result of backoff")
        if self.deadline is not None and elapsed + delay > self.deadline:
            return None
        return delay

    def announce(self, error: Exception, attempts_made: int, delay: float, operation: str) -> None:
        """Log a retry, emit it and call `on_retry`. For loops built on `next_delay`."""
        import logging  # slow to import, and needed only after a failure

        logging.getLogger("onceward.retrying").warning(
            "Attempt %d of %s failed with %s; retrying in %.3f s",
            attempts_made,
            operation,
            type(error).__name__,  # never its text, which may hold data
            delay,
        )
        events.emit("retry", operation=operation, attempt=attempts_made, delay=delay, error=error)
        if self.on_retry is not None:
            self.on_retry(attempts_made, delay, error)

    def __call__(self, fn: Callable[P, R]) -> Callable[P, R]:
        """Decorate a `def` or an `async def`."""
        if is_generator(fn):
            raise ConfigurationError(
                f"{name_of(fn)} is a generator, whose errors come after the call has returned. "
                "Retry the code that consumes it, or use `for attempt in policy` inside it."
            )

        # Both wrappers make the first attempt themselves: success costs one frame and one clock.
        async def retried_async(*args: P.args, **kwargs: P.kwargs) -> Any:
            started = monotonic()
            try:
                return await fn(*args, **kwargs)  # type: ignore[misc]
            except Exception as error:
                if (delay := self._after_failure(error, 1, started, name_of(fn))) is None:
                    raise
            return await self._repeat_async(fn, args, kwargs, started, 1, delay)

        def retried(*args: P.args, **kwargs: P.kwargs) -> Any:
            started = monotonic()
            try:
                result = fn(*args, **kwargs)
            except Exception as error:
                if (delay := self._after_failure(error, 1, started, name_of(fn))) is None:
                    raise
            else:
                if type(result) is not CoroutineType:
                    return result
                return self._await(result, fn, args, kwargs, started, 1)
            return self._repeat(fn, args, kwargs, started, delay)

        return cast("Callable[P, R]", wraps(fn)(retried_async if is_async(fn) else retried))

    def call(self, fn: Callable[P, R], /, *args: P.args, **kwargs: P.kwargs) -> R:
        """Call `fn` with retries. If it returns a coroutine, so does this: await it."""
        started = monotonic()
        try:
            result = fn(*args, **kwargs)
        except Exception as error:
            if (delay := self._after_failure(error, 1, started, name_of(fn))) is None:
                raise
        else:
            if type(result) is not CoroutineType:
                return result
            return self._await(result, fn, args, kwargs, None, 1)  # type: ignore[return-value]
        return cast("R", self._repeat(fn, args, kwargs, started, delay))

    def __iter__(self) -> Iterator[Attempt]:
        attempt = Attempt(self, 1, monotonic())
        yield attempt
        while attempt._delay is not None:
            sleep(attempt._delay)
            yield (attempt := attempt._next())

    async def __aiter__(self) -> AsyncIterator[Attempt]:
        attempt = Attempt(self, 1, monotonic())
        yield attempt
        while attempt._delay is not None:
            await _sleep_async(attempt._delay)
            yield (attempt := attempt._next())

    def _after_failure(
        self, error: Exception, attempts_made: int, started: float, operation: str
    ) -> float | None:
        delay = self.next_delay(error, attempts_made, monotonic() - started)
        if delay is not None:
            self.announce(error, attempts_made, delay, operation)
        return delay

    def _repeat(self, fn: Any, args: Any, kwargs: Any, started: float, delay: float) -> Any:
        made = 1
        while True:
            sleep(delay)
            made += 1
            try:
                result = fn(*args, **kwargs)
            except Exception as error:
                if (wait := self._after_failure(error, made, started, name_of(fn))) is None:
                    raise
                delay = wait
            else:
                if type(result) is not CoroutineType:
                    return result
                return self._await(result, fn, args, kwargs, started, made)

    async def _await(
        self, coroutine: Any, fn: Any, args: Any, kwargs: Any, started: float | None, made: int
    ) -> Any:
        """Finish an attempt that turned out to be a coroutine, and go on asynchronously."""
        started = monotonic() if started is None else started
        try:
            return await coroutine
        except Exception as error:
            if (delay := self._after_failure(error, made, started, name_of(fn))) is None:
                raise
        return await self._repeat_async(fn, args, kwargs, started, made, delay)

    async def _repeat_async(
        self, fn: Any, args: Any, kwargs: Any, started: float, made: int, delay: float
    ) -> Any:
        while True:
            await _sleep_async(delay)
            made += 1
            try:
                return await fn(*args, **kwargs)
            except Exception as error:
                if (wait := self._after_failure(error, made, started, name_of(fn))) is None:
                    raise
                delay = wait


class Attempt:
    """One turn of `for attempt in policy`. `with attempt:` swallows an error to be retried."""

    __slots__ = ("_delay", "_policy", "_started", "number")

    def __init__(self, policy: Policy, number: int, started: float) -> None:
        self.number = number
        self._policy = policy
        self._started = started
        self._delay: float | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        if not isinstance(error, Exception):
            return False
        self._delay = self._policy._after_failure(error, self.number, self._started, "a block")
        return self._delay is not None

    def _next(self) -> Attempt:
        return Attempt(self._policy, self.number + 1, self._started)


async def _sleep_async(delay: float) -> None:
    import asyncio  # slow to import, and a running loop has already paid for it

    await asyncio.sleep(delay)
