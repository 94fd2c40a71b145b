"""One connection of the driver's, and a way to stop waiting for it.

The driver hides its socket, and a cancel needs the server's answer. So calls run on a thread of
their own, which the caller can leave behind when the network has gone silent.
"""

import math
import threading
from collections.abc import Callable
from contextlib import closing, suppress
from queue import SimpleQueue
from typing import Any

import mssql_python

from onceward.detect.databases import Fault, mssql_fault
from onceward.stores.base import REPLY_TIMEOUT
from onceward.stores.mssql.exiting import Abandoned, in_driver
from onceward.stores.mssql.results import ResultSet, drain


class Raw(mssql_python.Connection):
    """Carries out, and notes, a commit or rollback that autocommit mode would ignore."""

    ended = False

    def commit(self) -> None:
        self.ended = True
        self.execute("while @@trancount > 0 commit").close()

    def rollback(self) -> None:
        self.ended = True
        self.execute("if @@trancount > 0 rollback").close()


class Session:
    def __init__(self, target: str) -> None:
        # The driver's pool would keep a closed connection alive, with its transaction and locks.
        mssql_python.pooling(enabled=False)
        with in_driver(threading.current_thread()):
            self.raw = Raw(target, autocommit=True, timeout=int(REPLY_TIMEOUT))
        # Once set, nothing more is sent: the driver might reconnect, and answer for a new session.
        self.lost = False
        self._cursor: Any = None
        self._requests: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        self._replies: SimpleQueue[list[ResultSet] | BaseException] = SimpleQueue()
        self._thread = threading.Thread(
            target=_serve, args=(self._requests, self.raw), name="onceward-mssql", daemon=True
        )
        self._thread.start()
        self._abandoned = False

    def send(
        self,
        sql: str,
        params: Any = None,
        *,
        many: bool = False,
        timeout: float | None = None,
        cancellable: bool = True,
    ) -> list[ResultSet]:
        caller = threading.current_thread()

        def request() -> None:
            try:
                self.raw.timeout = math.ceil(timeout or 0)
                with in_driver(caller), closing(self.raw.cursor()) as cursor:
                    self._cursor = cursor if cancellable else None
                    if many:
                        cursor.executemany(sql, params)
                    else:
                        cursor.execute(sql, *([params] if params else []))
                    sets = drain(cursor)
                self._replies.put(sets)
            except BaseException as error:
                self._replies.put(error)
            finally:
                self._cursor = None

        if self.lost:
            raise Abandoned
        try:
            self._requests.put(request)
            reply = self._replies.get()
        except BaseException:
            self.abandon()
            raise
        if isinstance(reply, BaseException):
            self.lost |= mssql_fault(reply) is Fault.UNAVAILABLE
            raise reply
        return reply

    def abandon(self) -> None:
        """Release the caller now, and close as soon as the driver lets go."""
        self.lost = self._abandoned = True
        self._replies.put(Abandoned())
        self._requests.put(None)
        if cursor := self._cursor:
            threading.Thread(target=_cancel, args=(cursor,), daemon=True).start()

    def close(self) -> None:
        self.lost = True
        self._requests.put(None)
        if not self._abandoned:
            self._thread.join(REPLY_TIMEOUT)

    def __del__(self) -> None:
        with suppress(AttributeError):  # It never connected.
            self._requests.put(None)


def number_of(error: BaseException) -> int | None:
    return error.native_error if isinstance(error, mssql_python.Error) else None


def _serve(requests: SimpleQueue[Callable[[], None] | None], raw: Raw) -> None:
    while request := requests.get():
        request()
        del request  # It refers to the session, which could then never be collected.
    with suppress(mssql_python.Error, Abandoned), in_driver(threading.current_thread()):
        raw.close()


def _cancel(cursor: Any) -> None:
    # It may have finished meanwhile, or the link may be down.
    with suppress(Exception), in_driver(threading.current_thread()):
        cursor.cancel()
