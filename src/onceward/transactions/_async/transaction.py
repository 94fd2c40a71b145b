"""What a transaction's function is given."""

import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from onceward.errors import TransactionEnded, TransactionError, TransactionTimeout
from onceward.message import outgoing
from onceward.message.outgoing import Batch, Key
from onceward.stores._async.connection import AsyncConnection
from onceward.stores.base import Call, Mode, State
from onceward.stores.concurrency import AsyncLock, async_settle
from onceward.transactions.context import log

_ENDS_TRANSACTION = re.compile(r"\s*(commit|end|abort|rollback)\b(?!(\s+\w+)?\s+to\b)", re.I)


class AsyncTransaction:
    """One attempt. The function may run again, so it keeps its side effects in here."""

    def __init__(self, connection: AsyncConnection, mode: Mode) -> None:
        self._connection = connection
        self._mode = mode
        self._open = True
        self._ended = False
        self._turn = AsyncLock()
        self._statements = 0
        self._outbox: list[Batch] = []
        self._with_commit: list[Call] = []
        self._hooks: list[Callable[[], object]] = []

    @property
    def connection(self) -> Any:
        """The driver's connection, for what `execute` cannot do. Never commit or roll it back."""
        self._check_open()
        return self._connection.raw

    async def execute(self, sql: Any, params: Any = None) -> Any:
        """Run the driver's own SQL, with its own placeholders, and return its cursor."""
        return await self._statement(self._connection.execute, sql, params)

    async def executemany(self, sql: Any, rows: Iterable[Any]) -> Any:
        return await self._statement(self._connection.executemany, sql, rows)

    def enqueue(
        self,
        queue: str,
        payload: object,
        *,
        key: Key | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> str:
        """Store a message with this transaction, and return its id. One key keeps its order."""
        return self._add(outgoing.one(queue, payload, key, headers))[0]

    def enqueue_many(
        self,
        queue: str,
        payloads: Iterable[Any],
        *,
        key: Key | Callable[[Any], Key | None] | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> list[str]:
        """`enqueue` each payload, all or none. `key` may be a function of the payload."""
        return self._add(outgoing.many(queue, payloads, key, headers))[:]

    def after_commit(self, hook: Callable[[], object]) -> None:
        """Call `hook` once after the commit, unless the process dies first. Errors are logged."""
        self._check_open()
        if not callable(hook):
            raise TransactionError("after_commit takes a function, not the result of calling one.")
        self._hooks.append(hook)

    def _add(self, batch: Batch) -> list[str]:
        self._check_open()
        if self._mode.read_only:
            raise TransactionError("A read-only transaction cannot enqueue. Drop read_only=True.")
        self._outbox.append(batch)
        return batch.ids

    async def _statement(self, execute: Callable[[Any, Any], Any], sql: Any, params: Any) -> Any:
        if isinstance(sql, str) and _ENDS_TRANSACTION.match(sql):
            raise TransactionError(
                "The function may not commit or roll back by itself. "
                "Return to commit, and raise to roll back."
            )
        self._statements += 1
        try:
            async with self._turn:
                self._check_open()
                cursor = await execute(sql, params)
                self._check_open()
                return cursor
        finally:
            self._statements -= 1

    async def _close(self) -> None:
        """Shut out the function, and any task or thread that it left running."""
        self._open = False
        if self._statements:
            self._connection.abort()
            async with self._turn:
                pass

    def _check_open(self) -> State:
        if not self._open:
            raise TransactionError("This transaction is over. Use `tx` only inside its function.")
        state = self._connection.state()
        if self._ended or state is State.ENDED:
            self._ended = True
            raise TransactionEnded
        if self._connection.expired:
            raise self._timeout()
        return state

    def _check_committable(self) -> None:
        if self._statements:
            raise TransactionError(
                "The function returned while one of its statements was running. Wait for each."
            )
        if self._check_open() is State.FAILED:
            raise TransactionError(
                "The function swallowed an error that had aborted the transaction, so nothing "
                "was committed. Let the error propagate, or catch it outside tx.savepoint()."
            )

    def _timeout(self) -> TransactionTimeout:
        return TransactionTimeout(
            f"The transaction ran past timeout={self._mode.timeout} s and was rolled back."
        )

    async def _run_hooks(self) -> None:
        for hook in self._hooks:
            try:
                await async_settle(hook())
            except Exception:
                log.exception("An after_commit hook failed. The transaction is committed.")
