"""What a Django project calls."""

import inspect
from collections.abc import Callable, Iterable
from functools import cache, partial, wraps
from typing import Any, NoReturn, ParamSpec, Protocol, TypeVar, Unpack, overload

from django.db import DEFAULT_DB_ALIAS, connections

from onceward.errors import ConfigurationError
from onceward.integrations.borrowed._sync.joined import Joined
from onceward.integrations.django.atomic_requests import (
    answering_refusals,
    opt_out,
    raise_if_refused,
)
from onceward.integrations.django.nesting import enclosing_transaction, once_inside
from onceward.integrations.django.route import joined_route
from onceward.integrations.django.store import DjangoStore
from onceward.message.outgoing import Key, Sending
from onceward.message.topics import Publishing
from onceward.retrying.functions import is_async, is_generator
from onceward.schedules.definition import Scheduling, Startable
from onceward.transactions import Database, Transaction, decorating
from onceward.transactions._sync.database import Transactional
from onceward.transactions.options import Options

P = ParamSpec("P")
T = TypeVar("T")

# Django gives each thread a connection, so there is nothing for callers to queue for.
_THREADS = 4096


class _Decorator(Protocol):
    def __call__(self, fn: Callable[P, T], /) -> Transactional[P, T]: ...


class _NotABlock(partial[Any]):
    """The decorator, for those who write `with atomic():` as they do with Django's."""

    def __enter__(self) -> NoReturn:
        raise ConfigurationError(
            "Onceward's atomic is not a `with` block, which could not be replayed. Move the block "
            "into a function with @atomic, or use Django's transaction.atomic() for a savepoint."
        )

    def __exit__(self, *_: object) -> None:
        """`with` looks for this before it calls `__enter__`."""


def database(using: str | None = None) -> Database:
    """One of DATABASES, for `Worker`, `Admin` and `resolve`."""
    return _database(using or DEFAULT_DB_ALIAS)


@cache
def _database(alias: str) -> Database:
    return Database(DjangoStore(alias), pool_size=_THREADS)


@overload
def atomic(fn: Callable[P, T], /) -> Transactional[P, T]: ...
@overload
def atomic(*, using: str | None = None, **options: Unpack[Options]) -> _Decorator: ...
def atomic(fn: Any = None, /, *, using: str | None = None, **options: Unpack[Options]) -> Any:
    """Like Django's decorator, but the function is replayed on a fault and commits once.

    Inside another such function it is a savepoint, and the outermost call replays.
    """
    if djangos := sorted({"durable", "savepoint"} & options.keys()):
        raise ConfigurationError(
            f"Only Django's atomic takes {djangos[0]}=. Drop it: Onceward's commits when it is the "
            "outermost, is a savepoint inside another, and raises inside a plain Django block."
        )
    alias = using or DEFAULT_DB_ALIAS
    db = database(alias)
    settings = db._settings.overridden(dict(options))

    def decorate(fn: Any) -> Any:
        if isinstance(fn, type):
            raise ConfigurationError(
                f"atomic decorates a function, and {fn.__name__} is a class. "
                "Put it on a method, such as a view's post or dispatch."
            )
        if not callable(fn) or is_async(fn) or is_generator(fn):
            raise ConfigurationError(
                "atomic decorates a plain function. Name a database with using=, and from "
                "async code call the decorated function through sync_to_async."
            )
        taking_tx = _taking_tx(fn, alias)

        @answering_refusals
        def transactional(*args: Any, **kwargs: Any) -> Any:
            if tx := enclosing_transaction(alias, settings):
                with tx.savepoint():
                    return taking_tx(tx, *args, **kwargs)
            return db._replay.run(settings, taking_tx, args, kwargs)

        def with_key(key: Key, fingerprint: object, check: Callable[[], None]) -> Any:
            @answering_refusals
            def keyed(*args: Any, **kwargs: Any) -> Any:
                check()
                if tx := enclosing_transaction(alias, settings):
                    return once_inside(tx, settings, key, fingerprint, taking_tx, args, kwargs)
                return db._once.run(settings, key, fingerprint, taking_tx, args, kwargs)

            return keyed

        return opt_out(decorating.decorate(transactional, taking_tx, with_key), alias)

    return _NotABlock(decorate) if fn is None else decorate(fn)


def _taking_tx(fn: Callable[..., Any], alias: str) -> Any:
    @wraps(fn)
    def call(tx: Transaction, /, *args: Any, **kwargs: Any) -> Any:
        return raise_if_refused(fn(*args, **kwargs), alias)

    signature = inspect.signature(fn)
    tx = inspect.Parameter("_onceward_tx", inspect.Parameter.POSITIONAL_ONLY)
    vars(call)["__signature__"] = signature.replace(parameters=[tx, *signature.parameters.values()])
    return call


def enqueue(
    queue: str,
    payload: object,
    *,
    key: Key | None = None,
    dedupe: Key | None = None,
    using: str | None = None,
    **options: Unpack[Sending],
) -> str:
    """Store a message with the current atomic block, ours or Django's, and return its id."""
    return _joined(using).enqueue(queue, payload, key=key, dedupe=dedupe, **options)


def enqueue_many(
    queue: str,
    payloads: Iterable[Any],
    *,
    key: Key | Callable[[Any], Key | None] | None = None,
    dedupe: Callable[[Any], Key] | None = None,
    using: str | None = None,
    **options: Unpack[Sending],
) -> list[str]:
    """`enqueue` each payload. `key` may be a function of the payload."""
    return _joined(using).enqueue_many(queue, payloads, key=key, dedupe=dedupe, **options)


def cancel(queue: str, name: Key, *, using: str | None = None) -> bool:
    """Remove a delayed message by its name or id. True means that it never starts."""
    return _joined(using).cancel(queue, name)


def publish(
    topic: str,
    payload: object,
    *,
    key: Key | None = None,
    dedupe: Key | None = None,
    using: str | None = None,
    **options: Unpack[Publishing],
) -> None:
    """Store a copy for each queue that subscribes to `topic`. One key keeps its order."""
    _joined(using).publish(topic, payload, key=key, dedupe=dedupe, **options)


def publish_many(
    topic: str,
    payloads: Iterable[Any],
    *,
    key: Key | Callable[[Any], Key | None] | None = None,
    dedupe: Callable[[Any], Key] | None = None,
    using: str | None = None,
    **options: Unpack[Publishing],
) -> None:
    """`publish` each payload. `key` may be a function of the payload."""
    _joined(using).publish_many(topic, payloads, key=key, dedupe=dedupe, **options)


def subscribe(queue: str, topic: str, *, using: str | None = None) -> bool:
    """Give `queue` a copy of what is published to `topic` from now on. True if that is new."""
    return _joined(using).subscribe(queue, topic)


def unsubscribe(queue: str, topic: str, *, using: str | None = None) -> bool:
    """Give `queue` no more copies. True if it was subscribed."""
    return _joined(using).unsubscribe(queue, topic)


def schedule(
    name: Key, queue: str | Startable, *, using: str | None = None, **options: Unpack[Scheduling]
) -> None:
    """Make or change a schedule, with the current atomic block."""
    _joined(using).schedule(name, queue, **options)


def unschedule(name: Key, *, using: str | None = None) -> bool:
    """Remove a schedule, and say whether there was one."""
    return _joined(using).unschedule(name)


def _joined(using: str | None) -> Joined:
    return Joined(joined_route, connections[using or DEFAULT_DB_ALIAS])
