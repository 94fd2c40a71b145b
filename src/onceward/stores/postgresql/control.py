"""A PostgreSQL transaction, on any driver. Its tag, an `application_name`, tells it from others."""

import math
import re
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from onceward.runtime.watchdog import SocketBreaker
from onceward.stores.base import Mode, State
from onceward.stores.calls import AnyCall, Rows
from onceward.stores.control import Control, Execute, Express
from onceward.stores.postgresql.drivers import driver_of
from onceward.stores.postgresql.psycopg_private import in_transaction_block
from onceward.stores.postgresql.session_settings import SessionSettings
from onceward.stores.sql_words import statements_in, text_of

_MAY_COMMIT = re.compile(r"(?:\A|[;\n/])\s*(?:commit|end)\b", re.IGNORECASE)


class PostgresControl(Control):
    driver_may_begin = follows_unasked = True
    # None if the whole session is reset afterwards.
    settings: SessionSettings | None = None
    # PostgreSQL does not say whether a failed transaction is still the one that we began.
    may_have_ended = False
    _tag = _script = ""

    def __init__(self, raw: Any) -> None:
        self._raw, self._driver = raw, driver_of(raw)
        self.breaker = SocketBreaker(self._driver.fileno(raw))

    def begin(self, execute: Execute, mode: Mode, token: str) -> None:
        self.settings, self.may_have_ended = SessionSettings(mode), False
        self._tag = f"onceward:{token}"
        self._script = "; ".join(transaction_settings(mode, self._tag))
        self._begin(execute, self._script)

    def begin_own(self, execute: Execute, calls: Sequence[AnyCall]) -> None:
        self._begin(execute, "SET TRANSACTION ISOLATION LEVEL read committed")

    def _begin(self, execute: Execute, script: str) -> None:
        execute(f"BEGIN; {script}" if getattr(self._raw, "autocommit", False) else script)

    def retag(self, execute: Execute) -> None:
        if self.state() is not State.OPEN:
            execute(self._script)

    def state(self, *, lost: bool = False) -> State:
        state = State.FAILED if lost else self._driver.state(self._raw, self._tag)
        return State.ENDED if self.may_have_ended and state is State.FAILED else state

    def is_idle(self) -> bool:
        return self._driver.is_idle(self._raw)

    def in_unseen_savepoint(self) -> bool:
        return in_transaction_block(self._raw)

    def express(self) -> Express | None:
        return self._driver.express(self._raw)

    def before_commit(self, execute: Execute, calls: Sequence[AnyCall]) -> Sequence[AnyCall]:
        return [*calls, *self.settings.restoring()] if self.settings else calls

    def abort(self) -> None:
        self.aborted = True
        self.breaker.abort()

    def close(self) -> None:
        self.breaker.close()

    def follow_driver(self) -> None:
        if self._unfollow:
            return
        # Weakly, so that a connection that nobody closed is still freed as soon as it is unused.
        control = weakref.ref(self)

        @contextmanager
        def around(sql: Any, params: object) -> Iterator[None]:
            if not (self := control()):
                yield
                return
            text = text_of(sql, self._raw)
            if self.savepoints and (self.is_idle() or _commits(text)):
                self.may_have_ended = True
            try:
                yield
            except Exception as error:
                self.failed(error)
                raise
            self.ran(text, params)

        self._unfollow = self._driver.follow(self._raw, around)
        self.hears_orm = self._driver.reports_prepared

    def starting(self, sql: str, params: object, run: Callable[..., list[Rows]]) -> None:
        self.may_have_ended |= _commits(sql)
        if self.settings and (call := self.settings.to_read(sql, params)):
            self.settings.keep(*run(call))

    def ran(self, sql: str, params: object = None) -> None:
        super().ran(sql)
        if self.settings:
            self.settings.follow(sql, params, undo=self.savepoints is not None)
            self.spoilt = self.settings.spoilt


def transaction_settings(mode: Mode, tag: str) -> list[str]:
    """What follows BEGIN. None of it outlasts the transaction."""
    script = []
    if mode.isolation:
        script.append(f"SET TRANSACTION ISOLATION LEVEL {mode.isolation}")
    if mode.read_only:
        script.append("SET TRANSACTION READ ONLY")
    script.append(f"SET LOCAL application_name = '{tag}'")
    if mode.timeout:
        # Frees the locks of a client that froze or vanished, and so cannot time out by itself.
        script.append(f"SET LOCAL idle_in_transaction_session_timeout = {_ms(mode.timeout + 1)}")
    if mode.statement_timeout:
        script.append(f"SET LOCAL statement_timeout = {_ms(mode.statement_timeout)}")
    return script


def _ms(seconds: float) -> int:
    return min(math.ceil(seconds * 1000), 2**31 - 1)


def _commits(sql: str) -> bool:
    if not _MAY_COMMIT.search(sql):
        return False
    return any(words[0] in ("commit", "end") for words in statements_in(sql.lower()))
