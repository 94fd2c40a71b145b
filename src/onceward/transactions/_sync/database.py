# Generated from ../_async/database.py by scripts/generate_sync.py.
"""The entry point: a database that runs transactions."""

from collections.abc import Iterator, Awaitable, Callable, Sequence
from contextlib import contextmanager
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
from onceward.runtime.concurrency import Result
from onceward.stores import open_store
from onceward.stores._sync.pool import Pool
from onceward.stores._sync.schema import migrate
from onceward.transactions import decorating
from onceward.transactions._sync.batches import run_batch
from onceward.transactions._sync.inbox import Inbox
from onceward.transactions._sync.once import Once
from onceward.transactions._sync.replay import Replay
from onceward.transactions._sync.transaction import Transaction
from onceward.transactions.context import log, stop_ending_orphans
from onceward.transactions.hold import Hold
from onceward.transactions.options import Options, Settings, take_options
from onceward.transactions.outbox import hasten

P = ParamSpec("P")
T = TypeVar("T")
Ts = TypeVarTuple("Ts")
T_co = TypeVar("T_co", covariant=True)


class _Call(Protocol[P, T_co]):
    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> T_co: ...


class Transactional(_Call[P, T_co], Protocol):
    """A decorated function. Call it without `tx`."""

    def once(self, key: Key, *, fingerprint: object = None) -> _Call[P, T_co]: ...


# mypy cannot find T in `Awaitable[T] | T`, so async and plain functions each have an overload.
class _Decorator(Protocol):
    def __call__(
        self, fn: Callable[Concatenate[Transaction, P], Result[T]], /
    ) -> Transactional[P, T]:
        raise NotImplementedError


class Database:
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
        self._pool = Pool(self._store, pool_size)
        self._replay = Replay(self._pool)
        self._once = Once(self._pool, self._replay)

    def migrate(self) -> bool:
        """Create or upgrade the tables, and say whether anything changed. Safe at every start."""
        return migrate(self._store, self._settings.upkeep)

    @overload
    def run(
        self,
        fn: Callable[Concatenate[Transaction, P], T],
        /,
        *args: P.args,
        **kwargs: P.kwargs,
    ) -> T: ...

    @overload
    def run(
        self,
        fn: Callable[[Transaction, *Ts], T],
        /,
        *args: *Ts,
        once: Key | None = ...,
        fingerprint: object = ...,
        **options: Unpack[Options],
    ) -> T: ...

    def run(self, fn: Any, /, *args: Any, **kwargs: Any) -> Any:  # type: ignore[misc]
        """Call `fn(tx, *args, **kwargs)` in a transaction, replay it on a fault, commit once.

        A repeat with the same `once` key returns the first result. Keywords that name an option
        of `transaction` set that option. One that `fn` could take as well is refused.
        """
        options = take_options(fn, args, kwargs) if kwargs else {}
        once, fingerprint = options.pop("once", None), options.pop("fingerprint", None)
        settings = self._settings.overridden(options)
        if once is not None:
            return self._once.run(settings, once, fingerprint, fn, args, kwargs)
        if fingerprint is not None:
            raise ConfigurationError("fingerprint= belongs to a key. Pass once= as well.")
        return self._replay.run(settings, fn, args, kwargs)

    @overload
    def transaction(
        self, fn: Callable[Concatenate[Transaction, P], T], /
    ) -> Transactional[P, T]: ...

    @overload
    def transaction(self, /, **options: Unpack[Options]) -> _Decorator: ...

    def transaction(self, fn: Any = None, /, **options: Unpack[Options]) -> Any:
        """Decorate a function of `tx`, so that each call is a `run` with these options."""
        settings = self._settings.overridden(dict(options))

        def decorate(fn: Any) -> Any:
            def transactional(*args: Any, **kwargs: Any) -> Any:
                return self._replay.run(settings, fn, args, kwargs)

            def with_key(key: Key, fingerprint: object, check: Callable[[], None]) -> Any:
                def keyed(*args: Any, **kwargs: Any) -> Any:
                    check()
                    return self._once.run(settings, key, fingerprint, fn, args, kwargs)

                return keyed

            return decorating.decorate(transactional, fn, with_key)

        return decorate if fn is None else decorate(fn)

    def resolve(self, token: str) -> bool:
        """Say whether the transaction behind an `OutcomeUnknown` committed. The answer is final."""
        return self._replay.receipts.resolve(token, self._settings.upkeep)

    def batch(
        self,
        name: str,
        fn: Callable[[Transaction, list[T]], Result[object]],
        *,
        source: Callable[[Transaction, Any, int], Result[Sequence[T]]] | Sequence[T],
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
        return run_batch(self._replay, settings, name, fn, source, size, cursor, total)

    def inbox(self, name: str, **options: Unpack[Options]) -> Inbox:
        """Applies each message id of the sender `name` once. Ids are kept for `once_retention`."""
        return Inbox(self._once, self._settings.overridden(dict(options)), name)

    @contextmanager
    def reserve(self, queue: str, payload: object, *, ttl: Duration) -> Iterator[Hold]:
        """Guard a call to an outside service: `queue` gets exactly one of confirm and cancel.

        It is a confirm if `tx.confirm(hold)` commits within the block and within `ttl`.
        """
        cancel = outgoing.one(queue, payload, delay=positive_seconds(ttl, "ttl"))
        hold = Hold(cancel.ids[0], queue)
        cancel.headers = hold.headers("cancel")
        self._replay.run(self._settings, Transaction._add, (cancel,), {})
        try:
            yield hold
        finally:
            if not hold.confirmed:
                try:
                    self._pool.run(*hasten(hold.id, queue, self._store.dialect))
                except Exception as error:
                    log.warning("The cancel of %s waits for its ttl: %s", hold.id, type(error))

    def close(self) -> None:
        """Close the idle connections."""
        stop_ending_orphans(self._store)
        self._pool.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()
