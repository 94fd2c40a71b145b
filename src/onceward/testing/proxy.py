"""A TCP proxy on loopback that breaks connections on request."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Coroutine
from contextlib import ExitStack, suppress
from threading import Lock, Thread
from typing import Any, Self
from urllib.parse import parse_qs, urlsplit

from onceward.errors import ConfigurationError
from onceward.testing.cuts import ArmedCut, Cut, Matching
from onceward.testing.link import Link, Side, Step

_LOOPBACK = "127.0.0.1"
_DEFAULT_PORTS = {
    "mysql": 3306,
    "mariadb": 3306,
    "postgres": 5432,
    "postgresql": 5432,
    "mssql": 1433,
    "smtp": 25,
    "http": 80,
}


class FaultProxy:
    """Stands in front of the server at `url`. Connect to `proxy.url` instead.

        with FaultProxy(url) as proxy:
            cut = proxy.cut(Cut.REPLY_LOST, matching=b"COMMIT")
            place_order(proxy.url)
            assert cut.fired

    A step is one request and its reply, on any connection, those that log in included.
    The proxy runs on a thread of its own, so it serves sync and async clients alike.
    """

    def __init__(self, url: str) -> None:
        self._target = _address_in(url)
        self._parts = urlsplit(url)
        self._port = 0
        self._steps = 0
        self._armed: list[ArmedCut] = []
        self._arming = Lock()
        self._links: set[asyncio.Task[None]] = set()
        self._listener: asyncio.Server | None = None
        self._loop: asyncio.AbstractEventLoop | None = None
        self._error: Exception | None = None

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            self._loop = loop = asyncio.new_event_loop()
            stack.callback(loop.close)
            thread = Thread(target=loop.run_forever, name="onceward-fault-proxy", daemon=True)
            thread.start()
            stack.callback(thread.join)
            stack.callback(loop.call_soon_threadsafe, loop.stop)
            self.up()
            stack.callback(self.down)
            self._running = stack.pop_all()
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._running.close()
        if self._error is not None:
            raise self._error

    @property
    def port(self) -> int:
        self._running_loop()
        return self._port

    @property
    def url(self) -> str:
        """The same URL, through the proxy."""
        login, at, _ = self._parts.netloc.rpartition("@")
        return self._parts._replace(netloc=f"{login}{at}{_LOOPBACK}:{self.port}").geturl()

    @property
    def steps(self) -> int:
        """How many steps have begun since the proxy started."""
        return self._steps

    def cut(
        self,
        kind: Cut,
        *,
        step: int = 1,
        matching: Matching | None = None,
        after: ArmedCut | None = None,
    ) -> ArmedCut:
        """Arm a cut at the `step`-th step from now, or from when the cut `after` fires.

        With `matching`, only requests that contain those bytes, or satisfy that predicate, count.
        TLS hides a request's text, and a prepared statement travels by its name.
        If two cuts fall due together, the one armed later waits for its next step.
        """
        if not isinstance(kind, Cut):
            raise ConfigurationError(f"kind must be a Cut, such as Cut.REPLY_LOST; got {kind!r}.")
        if not isinstance(step, int) or step < 1:
            raise ConfigurationError(f"step must be a whole number, 1 or more; got {step!r}.")
        if not (matching is None or isinstance(matching, bytes) or callable(matching)):
            raise ConfigurationError(
                f"matching must be bytes or a function of the request's bytes; got {matching!r}."
            )
        armed = ArmedCut(kind, step, matching, after)
        with self._arming:
            self._armed.append(armed)
        return armed

    def disarm(self) -> None:
        """Forget every cut that has not fired."""
        with self._arming:
            self._armed.clear()

    def down(self) -> None:
        """Reset every connection, and refuse new ones until `up()`."""
        self._run(self._down)

    def up(self) -> None:
        """Accept connections again, on the same port."""
        self._run(self._up)

    def _running_loop(self) -> asyncio.AbstractEventLoop:
        if self._loop is None or self._loop.is_closed():
            raise ConfigurationError("The proxy is not running. Use `with FaultProxy(url) as …`.")
        return self._loop

    def _run(self, work: Callable[[], Coroutine[Any, Any, None]]) -> None:
        loop = self._running_loop()
        asyncio.run_coroutine_threadsafe(work(), loop).result()

    async def _up(self) -> None:
        if self._listener is None:
            self._listener = await asyncio.start_server(
                self._accept, _LOOPBACK, self._port, start_serving=False
            )
            self._port = self._listener.sockets[0].getsockname()[1]
            await self._listener.start_serving()

    async def _down(self) -> None:
        if self._listener is not None:
            self._listener.close()
            self._listener = None
        for link in self._links:
            link.cancel()
        await asyncio.gather(*self._links, return_exceptions=True)
        await asyncio.sleep(0)  # asyncio closes an aborted socket on its next turn

    def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        client = Side(reader, writer)
        if self._listener is None:
            client.reset()
            return
        link = asyncio.create_task(self._serve(client))
        self._links.add(link)
        link.add_done_callback(self._links.discard)
        link.add_done_callback(lambda _: client.reset())

    async def _serve(self, client: Side) -> None:
        with suppress(OSError):  # when one side fails, resetting the other passes that on
            server = Side(*await asyncio.open_connection(*self._target))
            try:
                await Link(client, server, self._choose_cut).run()
            finally:
                server.reset()

    def _choose_cut(self, step: Step, data: bytes) -> ArmedCut | None:
        if not step.request:
            self._steps += 1
        step.request += data
        with self._arming:
            waiting = [cut for cut in self._armed if cut not in step.counted]
        if not waiting:
            return None
        request = bytes(step.request)
        try:
            counting = [cut for cut in waiting if cut._counts(request)]
        except Exception as error:  # a predicate's: raised on exit, where the test can see it
            self._error = self._error or error
            return None
        step.counted.update(counting)
        for cut in counting:
            cut.steps += 1
        with self._arming:
            due = next((cut for cut in self._armed if cut in counting and cut._due), None)
            if due is not None:
                self._armed.remove(due)
                due.request = request
                due._fired.set()
        return due


def _address_in(url: str) -> tuple[str, int]:
    # No error shows the URL, which may hold a password.
    try:
        parts = urlsplit(url)
        port = parts.port or _DEFAULT_PORTS.get(parts.scheme.partition("+")[0])
    except ValueError:
        port = None
    if port is None or not parts.hostname or parts.hostname.lower().startswith("%2f"):
        raise ConfigurationError(
            "The fault proxy needs a URL with one TCP host and port, "
            "such as postgresql://app@127.0.0.1:5432/shop."
        )
    if parse_qs(parts.query).keys() & {"host", "hostaddr", "port"}:
        raise ConfigurationError(
            "A host or port in the URL's query would lead the client around the fault proxy. "
            "Put them before the path instead."
        )
    return parts.hostname, port
