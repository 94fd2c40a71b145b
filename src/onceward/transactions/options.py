"""A transaction's settings: checked once, with the database's defaults beneath them."""

from difflib import get_close_matches
from typing import Any, Literal, TypedDict, get_args

from onceward.errors import ConfigurationError, TransactionTimeout
from onceward.retrying import Detector, Duration, Policy, backoff, retry, seconds
from onceward.stores.base import Mode, Store

Isolation = Literal["read committed", "repeatable read", "serializable"]

# Short waits suit a conflict. The cap and the deadline ride out a restart or a failover.
DEFAULT_RETRY = retry(
    on=TransactionTimeout, attempts=1000, deadline=120, backoff=backoff.exponential(0.005, cap=1)
)


class Options(TypedDict, total=False):
    isolation: Isolation | None
    read_only: bool
    timeout: Duration | None
    statement_timeout: Duration | None
    commit_timeout: Duration | None
    retry: Policy | None
    connect_retry: Policy | None


OPTION_NAMES = frozenset(Options.__annotations__)


class Settings:
    def __init__(self, store: Store, options: dict[str, Any]) -> None:
        for name in options.keys() - OPTION_NAMES:
            nearest = get_close_matches(name, OPTION_NAMES, 1, 0)[0]
            raise ConfigurationError(f"There is no option {name!r}. Did you mean {nearest!r}?")
        self._store = store
        self._options = options
        self.transient = Detector(store.fault, TransactionTimeout)
        self.mode = Mode(
            _isolation(options.get("isolation")),
            bool(options.get("read_only")),
            self._limit("timeout", 60),
            self._limit("statement_timeout", None),
        )
        self.commit_timeout = self._limit("commit_timeout", 15)
        self.retry = self._policy("retry") or DEFAULT_RETRY.replace(on=self.transient)
        self.connect_retry = self._policy("connect_retry")
        # For work that is mostly connecting: migrating, resolving, and the operator's commands.
        self.upkeep = self.connect_retry or self.retry

    def overridden(self, options: dict[str, Any]) -> "Settings":
        return Settings(self._store, self._options | options) if options else self

    def _limit(self, name: str, default: float | None) -> float | None:
        value = self._options.get(name, default)
        if value is None:
            return None
        if not (limit := seconds(value, name)):
            raise ConfigurationError(f"{name} must be above 0, or None for no limit.")
        return limit

    def _policy(self, name: str) -> Policy | None:
        policy = self._options.get(name)
        if policy is None:
            return None
        if not isinstance(policy, Policy):
            raise ConfigurationError(f"{name} takes a policy made by onceward.retry(...).")
        return policy.replace(on=policy.on | self.transient)


def _isolation(level: object) -> str | None:
    if level is None:
        return None
    if (name := str(level).lower().replace("_", " ")) not in get_args(Isolation):
        raise ConfigurationError(f"isolation is one of {get_args(Isolation)}; got {level!r}.")
    return name
