"""Matching helpers for threads and tasks. Generated code drops the `async_` or `Async` prefix."""

import asyncio
import inspect
import queue
import threading
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial, wraps
from typing import Annotated, Any, TypeAlias, TypeVar

from onceward.errors import TransactionError
from onceward.runtime import offloading

T = TypeVar("T")

# What a user's function may return.
AsyncResult: TypeAlias = Awaitable[T] | T
Result: TypeAlias = Annotated[T, "not awaitable"]

_LONGEST_WAIT = 3600

AsyncLock = asyncio.Lock
Lock = threading.Lock
async_sleep = asyncio.sleep
sleep = time.sleep


async def async_offload(function: Callable[..., T], /, *args: Any) -> T:
    return await asyncio.wrap_future(offloading.submit(partial(function, *args)))


def offload(function: Callable[..., T], /, *args: Any) -> T:
    return function(*args)


def on_own_thread(function: Callable[..., T], /, *args: Any) -> Future[T]:
    """Run a long call on a new thread. In the loop's executor it would take up a shared one."""
    executor = ThreadPoolExecutor(1, "onceward")
    try:
        return executor.submit(function, *args)
    finally:
        executor.shutdown(wait=False)


async def async_run_apart(function: Callable[..., T], /, *args: Any) -> T:
    return await asyncio.wrap_future(on_own_thread(function, *args))


run_apart = offload


async def async_breathe() -> None:
    """Let other tasks run."""
    await asyncio.sleep(0)


def breathe() -> None:
    """Nothing to do: threads are switched without asking."""


def as_coroutine_function(function: Callable[..., Awaitable[T]]) -> Callable[..., Awaitable[T]]:
    """For a plain wrapper of an async function, which would otherwise not be seen to be async."""

    @wraps(function)
    async def awaiting(*args: Any) -> T:
        return await function(*args)

    return awaiting


async def async_settle(result: AsyncResult[T]) -> T:
    """The value behind what a user's function returned."""
    if inspect.isawaitable(result):
        result = await result
    return settle(result)


def settle(result: T) -> T:
    if result is None:
        return result
    if inspect.isgenerator(result) or inspect.isasyncgen(result):
        raise TransactionError(
            "The function returned a generator, whose body would run too late. Return a list."
        )
    if inspect.iscoroutine(result):
        result.close()
        raise TransactionError(
            "The function returned a coroutine that nothing would await. "
            "Use AsyncDatabase for async functions, and await what they call."
        )
    return result


class Slots:
    """A semaphore that costs a fraction of `threading.Semaphore`."""

    def __init__(self, count: int) -> None:
        self._free: queue.SimpleQueue[None] = queue.SimpleQueue()
        for _ in range(count):
            self.release()

    def acquire(self, time_left: Callable[[], float]) -> bool:
        """Whether a slot came free in time. `time_left` is asked again before giving up."""
        while True:
            try:
                self._free.get(timeout=min(max(time_left(), 0), _LONGEST_WAIT))
                return True
            except queue.Empty:
                if time_left() <= 0:
                    return False

    def take(self) -> bool:
        """Whether a slot was free at once."""
        try:
            self._free.get_nowait()
        except queue.Empty:
            return False
        return True

    def release(self) -> None:
        self._free.put(None)


class AsyncSlots:
    """A semaphore that outlives an event loop, as a module-level database does."""

    def __init__(self, count: int) -> None:
        self._count = count
        self._by_loop: dict[Any, asyncio.Semaphore] = {}

    async def acquire(self, time_left: Callable[[], float]) -> bool:
        loop = asyncio.get_running_loop()
        timer: asyncio.Handle

        # The deadline can move. A timer checks it, because timing out and waiting again would send
        # this task to the back of the semaphore's queue.
        def look() -> None:
            nonlocal timer
            if (seconds := time_left()) > 0:
                timer = loop.call_later(min(seconds, _LONGEST_WAIT), look)
            else:
                limit.reschedule(loop.time())

        timer = loop.call_soon(look)
        try:
            async with asyncio.timeout(None) as limit:
                return await self._semaphore().acquire()
        except TimeoutError:
            return False
        finally:
            timer.cancel()

    async def take(self) -> bool:
        semaphore = self._semaphore()
        return not semaphore.locked() and await semaphore.acquire()

    def _semaphore(self) -> asyncio.Semaphore:
        loop = asyncio.get_running_loop()
        if loop not in self._by_loop:
            for closed in [other for other in list(self._by_loop) if other.is_closed()]:
                self._by_loop.pop(closed, None)
            self._by_loop[loop] = asyncio.Semaphore(self._count)
        return self._by_loop[loop]

    def release(self) -> None:
        self._by_loop[asyncio.get_running_loop()].release()
