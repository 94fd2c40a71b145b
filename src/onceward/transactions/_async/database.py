"""The entry point: a database that runs transactions."""

from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from typing import (
    Any,
    Concatenate,
    ParamSpec,
    Protocol,
    Self,
    TypeVar,
    TypeVarTuple,
    Unpack,
    overload,
)

from onceward.errors import ConfigurationError, TransactionTimeout
from onceward.message import outgoing
from onceward.message.outgoing import Key
from onceward.retrying import Detector, Duration
from onceward.retrying.durations import positive_seconds
from onceward.runtime.concurrency import AsyncResult
from onceward.stores import open_store
from onceward.stores._async.pool import AsyncPool
from onceward.stores._async.schema import migrate
from onceward.transactions import decorating
from onceward.transactions._async.batches import run_batch
from onceward.transactions._async.inbox import AsyncInbox
from onceward.transactions._async.once import AsyncOnce
from onceward.transactions._async.replay import AsyncReplay
from onceward.transactions._async.transaction import AsyncTransaction
from onceward.transactions.context import log, stop_ending_orphans
from onceward.transactions.hold import Hold
from onceward.transactions.options import Options, Settings, take_options
from onceward.transactions.outbox import hasten

P = ParamSpec("P")
T = TypeVar("T")
Ts = TypeVarTuple("Ts")
T_co = TypeVar("T_co", covariant=True)


class _AsyncCall(Protocol[P, T_co]):
    async def __call__(self, *args: P.args, **kwargs: P.kwargs) -> T_co: ...


class AsyncTransactional(_AsyncCall[P, T_co], Protocol):
    """A decorated function. Call it without `tx`."""

    def once(self, key: Key, *, fingerprint: object = None) -> _AsyncCall[P, T_co]: ...


# mypy cannot find T in `Awaitable[T] | T`, so async and plain functions each have an overload.
class _AsyncDecorator(Protocol):
    @overload  # Only in the async form.
    def __call__(
        self, fn: Callable[Concatenate[AsyncTransaction, P], Awaitable[T]], /
    ) -> AsyncTransactional[P, T]: ...

    @overload  # Only in the async form.
    def __call__(
        self, fn: Callable[Concatenate[AsyncTransaction, P], T], /
    ) -> AsyncTransactional[P, T]: ...

    def __call__(
        self, fn: Callable[Concatenate[AsyncTransaction, P], AsyncResult[T]], /
    ) -> AsyncTransactional[P, T]:
        raise NotImplementedError


class AsyncDatabase:
    """Runs functions as transactions that apply once. Make one, and share it.

    It takes a URL or a SQLAlchemy engine, and connects on first use. The options are the
    defaults for its transactions. `schema` is where Onceward's own tables are, on PostgreSQL or
    SQL Server.
    """

    def __init__(
        self,
        url: object,
        *,
        schema: str | None = None,
        pool_size: int = 16,
        **options: Unpack[Options],
    ) -> None:
        if type(pool_size) is not int or pool_size < 1:
            raise ConfigurationError(f"pool_size must be 1 or more; got {pool_size!r}.")
        self._store = open_store(url)
        if schema is not None:
            self._store = self._store.in_schema(schema)
        transient = Detector(self._store.fault, TransactionTimeout, hint=self._store.wait)
        self._settings = Settings(transient, dict(options))
        self._pool = AsyncPool(self._store, pool_size)
        self._replay = AsyncReplay(self._pool)
        self._once = AsyncOnce(self._pool, self._replay)

    async def migrate(self) -> bool:
        """Create or upgrade the tables, and say whether anything changed. Safe at every start."""
        return await migrate(self._store, self._settings.upkeep)

    @overload  # Only in the async form.
    async def run(
        self,
        fn: Callable[Concatenate[AsyncTransaction, P], Awaitable[T]],
        /,
        *args: P.args,
        **kwargs: P.kwargs,
    ) -> T: ...

    @overload  # Only in the async form.
    async def run(
        self,
        fn: Callable[[AsyncTransaction, *Ts], Awaitable[T]],
        /,
        *args: *Ts,
        once: Key | None = ...,
        fingerprint: object = ...,
        **options: Unpack[Options],
    ) -> T: ...

    @overload
    async def run(
        self,
        fn: Callable[Concatenate[AsyncTransaction, P], T],
        /,
        *args: P.args,
        **kwargs: P.kwargs,
    ) -> T: ...

    @overload
    async def run(
        self,
        fn: Callable[[AsyncTransaction, *Ts], T],
        /,
        *args: *Ts,
        once: Key | None = ...,
        fingerprint: object = ...,
        **options: Unpack[Options],
    ) -> T: ...

    async def run(self, fn: Any, /, *args: Any, **kwargs: Any) -> Any:  # type: ignore[misc]
        """Call `fn(tx, *args, **kwargs)` in a transaction, replay it on a fault, commit once.

        A repeat with the same `once` key returns the first result. Keywords that name an option
        of `transaction` set that option. One that `fn` could take as well is refused.
        """
        options = take_options(fn, args, kwargs) if kwargs else {}
        once, fingerprint = options.pop("once", None), options.pop("fingerprint", None)
        settings = self._settings.overridden(options)
        if once is not None:
            return await self._once.run(settings, once, fingerprint, fn, args, kwargs)
        if fingerprint is not None:
            raise ConfigurationError("fingerprint= belongs to a key. Pass once= as well.")
        return await self._replay.run(settings, fn, args, kwargs)

    @overload  # Only in the async form.
    def transaction(
        self, fn: Callable[Concatenate[AsyncTransaction, P], Awaitable[T]], /
    ) -> AsyncTransactional[P, T]: ...

    @overload
    def transaction(
        self, fn: Callable[Concatenate[AsyncTransaction, P], T], /
    ) -> AsyncTransactional[P, T]: ...

    @overload
    def transaction(self, /, **options: Unpack[Options]) -> _AsyncDecorator: ...

    def transaction(self, fn: Any = None, /, **options: Unpack[Options]) -> Any:
        """Decorate a function of `tx`, so that each call is a `run` with these options."""
        settings = self._settings.overridden(dict(options))

        def decorate(fn: Any) -> Any:
            async def transactional(*args: Any, **kwargs: Any) -> Any:
                return await self._replay.run(settings, fn, args, kwargs)

            def with_key(key: Key, fingerprint: object, check: Callable[[], None]) -> Any:
                async def keyed(*args: Any, **kwargs: Any) -> Any:
                    check()
                    return await self._once.run(settings, key, fingerprint, fn, args, kwargs)

                return keyed

            return decorating.decorate(transactional, fn, with_key)

        return decorate if fn is None else decorate(fn)

    async def resolve(self, token: str) -> bool:
        """Say whether the transaction behind an `OutcomeUnknown` committed. The answer is final."""
        return await self._replay.receipts.resolve(token, self._settings.upkeep)

    async def batch(
        self,
        name: str,
        fn: Callable[[AsyncTransaction, list[T]], AsyncResult[object]],
        *,
        source: Callable[[AsyncTransaction, Any, int], AsyncResult[Sequence[T]]] | Sequence[T],
        size: int = 100,
        cursor: Callable[[T], object] | None = None,
        total: int | None = None,
        **options: Unpack[Options],
    ) -> int:
        """Call `fn(tx, items)` on each chunk of `source` exactly once, and count the items.

        `source(tx, after, size)` returns the items that follow `after`: None at first, then the
        last item, or `cursor` of it. It must only read. A call with the same `name` resumes.
        """
        settings = self._settings.overridden(dict(options))
        return await run_batch(self._replay, settings, name, fn, source, size, cursor, total)

    def inbox(self, name: str, **options: Unpack[Options]) -> AsyncInbox:
        """Applies each message id of the sender `name` once. Ids are kept for `once_retention`."""
        return AsyncInbox(self._once, self._settings.overridden(dict(options)), name)

    @asynccontextmanager
    async def reserve(self, queue: str, payload: object, *, ttl: Duration) -> AsyncIterator[Hold]:
        """Guard a call to an outside service: `queue` gets exactly one of confirm and cancel.

        It is a confirm if `tx.confirm(hold)` commits within the block and within `ttl`.
        """
        cancel = outgoing.one(queue, payload, delay=positive_seconds(ttl, "ttl"))
        hold = Hold(cancel.ids[0], queue)
        cancel.headers = hold.headers("cancel")
        await self._replay.run(self._settings, AsyncTransaction._add, (cancel,), {})
        try:
            yield hold
        finally:
            if not hold.confirmed:
                try:
                    await self._pool.run(*hasten(hold.id, queue, self._store.dialect))
                except Exception as error:
                    log.warning("The cancel of %s waits for its ttl: %s", hold.id, type(error))

    async def close(self) -> None:
        """Close the idle connections."""
        stop_ending_orphans(self._store)
        await self._pool.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.close()
