"""Decides whether a call of `atomic` is a savepoint in one of our transactions."""

from typing import get_args

from django.db import connections

from onceward.errors import TransactionError
from onceward.stores.base import Mode
from onceward.transactions import Transaction
from onceward.transactions.context import current
from onceward.transactions.options import Isolation, Settings

_WEAKEST_FIRST = get_args(Isolation)


def enclosing_transaction(alias: str, settings: Settings) -> Transaction | None:
    """Ours on this thread's connection, if any. It raises if that gives less than `settings`."""
    tx: Transaction | None = current.get()
    if not (tx and tx._open) or getattr(tx._connection, "wrapper", None) is not connections[alias]:
        return None
    if name := _unmet_option(settings, tx._mode, alias):
        raise TransactionError(
            f"This atomic asks for {name}={settings.options[name]!r}, but it is inside another and "
            "so only a savepoint. Give the outermost that option too."
        )
    return tx


def _unmet_option(settings: Settings, outer: Mode, alias: str) -> str | None:
    inner = settings.mode
    if _rank(inner.isolation) > _rank(outer.isolation or _default_isolation(alias)):
        return "isolation"
    if inner.read_only and not outer.read_only:
        return "read_only"
    for name in ("timeout", "statement_timeout"):
        limit = getattr(outer, name)
        if settings.options.get(name) and (limit is None or limit > getattr(inner, name)):
            return name
    return None


def _default_isolation(alias: str) -> str:
    level = getattr(connections[alias], "isolation_level", None)  # An enum, a text or absent.
    return str(getattr(level, "name", level)).lower().replace("_", " ")


def _rank(isolation: str | None) -> int:
    return _WEAKEST_FIRST.index(isolation) if isolation in _WEAKEST_FIRST else 0
