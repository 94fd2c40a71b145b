"""The entry point: a database that runs transactions."""

import inspect
from collections.abc import Callable
from functools import update_wrapper
from typing import Any, Concatenate, ParamSpec, Protocol, Self, TypeVar, Unpack, overload

from onceward.errors import ConfigurationError, TransactionTimeout
from onceward.retrying import Detector
from onceward.stores import open_store
from onceward.stores._async.pool import AsyncPool
from onceward.stores._async.schema import migrate
from onceward.stores.concurrency import AsyncResult
from onceward.transactions._async.replay import AsyncReplay
from onceward.transactions._async.transaction import AsyncTransaction
from onceward.transactions.options import OPTION_NAMES, Options, Settings

P = ParamSpec("P")
T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)


class AsyncTransactional(Protocol[P, T_co]):
    """A decorated function. Call it without `tx`."""

    async def __call__(self, *args: P.args, **kwargs: P.kwargs) -> T_co: ...


class _AsyncDecorator(Protocol):
    def __call__(
        self, fn: Callable[Concatenate[AsyncTransaction, P], AsyncResult[T]], /
    ) -> AsyncTransactional[P, T]: ...


class AsyncDatabase:
    """Runs functions as transactions that apply once. Make one, and share it.

    It connects on first use. The options are the defaults for its transactions.
    """

    def __init__(self, url: str, *, pool_size: int = 16, **options: Unpack[Options]) -> None:
        if type(pool_size) is not int or pool_size < 1:
            raise ConfigurationError(f"pool_size must be 1 or more; got {pool_size!r}.")
        self._store = open_store(url)
        self._settings = Settings(Detector(self._store.fault, TransactionTimeout), dict(options))
        self._pool = AsyncPool(self._store, pool_size)
        self._replay = AsyncReplay(self._pool)

    async def migrate(self) -> bool:
        """Create Onceward's tables, and say whether they were missing. Safe at every start."""
        return await self._settings.upkeep.call(self._migrate)

    async def run(self, fn: Callable[..., AsyncResult[T]], /, *args: Any, **kwargs: Any) -> T:
        """Call `fn(tx, *args, **kwargs)` in a transaction, replay it on a fault, commit once.

        Keywords that name an option of `transaction` set that option.
        """
        settings = self._settings
        if kwargs:
            settings = settings.overridden({n: kwargs.pop(n) for n in OPTION_NAMES & kwargs.keys()})
        result: T = await self._replay.run(settings, fn, args, kwargs)
        return result

    @overload
    def transaction(
        self, fn: Callable[Concatenate[AsyncTransaction, P], AsyncResult[T]], /
    ) -> AsyncTransactional[P, T]: ...

    @overload
    def transaction(self, /, **options: Unpack[Options]) -> _AsyncDecorator: ...

    def transaction(self, fn: Any = None, /, **options: Unpack[Options]) -> Any:
        """Decorate a function of `tx`, so that each call is a `run` with these options."""
        settings = self._settings.overridden(dict(options))

        def decorate(fn: Any) -> Any:
            async def transactional(*args: Any, **kwargs: Any) -> Any:
                return await self._replay.run(settings, fn, args, kwargs)

            return without_tx(update_wrapper(transactional, fn))

        return decorate if fn is None else decorate(fn)

    async def resolve(self, token: str) -> bool:
        """Say whether the transaction behind an `OutcomeUnknown` committed. The answer is final."""
        return await self._replay.receipts.resolve(token, self._settings.upkeep)

    async def close(self) -> None:
        """Close the idle connections."""
        await self._pool.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.close()

    async def _migrate(self) -> bool:
        self._store.prepare()
        connection = await self._store.async_connect()
        try:
            return await migrate(connection, self._store.dialect)
        finally:
            await connection.close()


def without_tx(wrapper: Any) -> Any:
    """Hide `tx` from frameworks that read a function's signature to call it."""
    signature = inspect.signature(wrapper.__wrapped__)
    parameters = list(signature.parameters.values())
    if not parameters:
        raise ConfigurationError("A transaction's function takes `tx` as its first parameter.")
    if parameters[0].kind is not inspect.Parameter.VAR_POSITIONAL:
        wrapper.__signature__ = signature.replace(parameters=parameters[1:])
    return wrapper
