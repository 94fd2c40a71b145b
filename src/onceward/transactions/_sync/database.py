# Generated from ../_async/database.py by scripts/generate_sync.py.
"""The entry point: a database that runs transactions."""

import inspect
from collections.abc import Callable
from functools import update_wrapper
from typing import Any, Concatenate, ParamSpec, Protocol, Self, TypeVar, Unpack, overload

from onceward.errors import ConfigurationError, TransactionTimeout
from onceward.retrying import Detector
from onceward.stores import open_store
from onceward.stores._sync.pool import Pool
from onceward.stores._sync.schema import migrate
from onceward.stores.concurrency import Result
from onceward.transactions._sync.replay import Replay
from onceward.transactions._sync.transaction import Transaction
from onceward.transactions.options import OPTION_NAMES, Options, Settings

P = ParamSpec("P")
T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)


class Transactional(Protocol[P, T_co]):
    """A decorated function. Call it without `tx`."""

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> T_co: ...


class _Decorator(Protocol):
    def __call__(
        self, fn: Callable[Concatenate[Transaction, P], Result[T]], /
    ) -> Transactional[P, T]: ...


class Database:
    """Runs functions as transactions that apply once. Make one, and share it.

    It connects on first use. The options are the defaults for its transactions.
    """

    def __init__(self, url: str, *, pool_size: int = 16, **options: Unpack[Options]) -> None:
        if type(pool_size) is not int or pool_size < 1:
            raise ConfigurationError(f"pool_size must be 1 or more; got {pool_size!r}.")
        self._store = open_store(url)
        self._settings = Settings(Detector(self._store.fault, TransactionTimeout), dict(options))
        self._pool = Pool(self._store, pool_size)
        self._replay = Replay(self._pool)

    def migrate(self) -> bool:
        """Create Onceward's tables, and say whether they were missing. Safe at every start."""
        return self._settings.upkeep.call(self._migrate)

    def run(self, fn: Callable[..., Result[T]], /, *args: Any, **kwargs: Any) -> T:
        """Call `fn(tx, *args, **kwargs)` in a transaction, replay it on a fault, commit once.

        Keywords that name an option of `transaction` set that option.
        """
        settings = self._settings
        if kwargs:
            settings = settings.overridden({n: kwargs.pop(n) for n in OPTION_NAMES & kwargs.keys()})
        result: T = self._replay.run(settings, fn, args, kwargs)
        return result

    @overload
    def transaction(
        self, fn: Callable[Concatenate[Transaction, P], Result[T]], /
    ) -> Transactional[P, T]: ...

    @overload
    def transaction(self, /, **options: Unpack[Options]) -> _Decorator: ...

    def transaction(self, fn: Any = None, /, **options: Unpack[Options]) -> Any:
        """Decorate a function of `tx`, so that each call is a `run` with these options."""
        settings = self._settings.overridden(dict(options))

        def decorate(fn: Any) -> Any:
            def transactional(*args: Any, **kwargs: Any) -> Any:
                return self._replay.run(settings, fn, args, kwargs)

            return without_tx(update_wrapper(transactional, fn))

        return decorate if fn is None else decorate(fn)

    def resolve(self, token: str) -> bool:
        """Say whether the transaction behind an `OutcomeUnknown` committed. The answer is final."""
        return self._replay.receipts.resolve(token, self._settings.upkeep)

    def close(self) -> None:
        """Close the idle connections."""
        self._pool.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def _migrate(self) -> bool:
        self._store.prepare()
        connection = self._store.connect()
        try:
            return migrate(connection, self._store.dialect)
        finally:
            connection.close()


def without_tx(wrapper: Any) -> Any:
    """Hide `tx` from frameworks that read a function's signature to call it."""
    signature = inspect.signature(wrapper.__wrapped__)
    parameters = list(signature.parameters.values())
    if not parameters:
        raise ConfigurationError("A transaction's function takes `tx` as its first parameter.")
    if parameters[0].kind is not inspect.Parameter.VAR_POSITIONAL:
        wrapper.__signature__ = signature.replace(parameters=parameters[1:])
    return wrapper
