"""Forwards messages to the queue of the same name in another database, exactly once."""

import re
from contextlib import closing
from itertools import groupby
from operator import attrgetter
from urllib.parse import unquote

from onceward.destinations.base import Destination
from onceward.errors import ConfigurationError, InvalidMessage, Reject, Unavailable
from onceward.message import Message, outgoing
from onceward.retrying import retry
from onceward.stores._sync.pool import Pool
from onceward.stores.base import Store
from onceward.stores.operations.leases import members
from onceward.stores.operations.transactions import outbox
from onceward.transactions import Database, Transaction
from onceward.transactions._sync.pruning import Pruner

# How long the far side remembers an id, and so how long a crashed relay may stay away.
_MEMORY = 30 * 86400.0


class OtherDatabase(Destination):
    concurrency = 2
    batch = 2000

    def __init__(self, url: str, source: Store) -> None:
        url, schema = _split_schema(url)
        # Few retries here: the relay pauses its queue for a longer outage, and reports the cause.
        policy = retry(on=(), attempts=3, deadline=5)
        self._far = Database(url, schema=schema, retry=policy, commit_timeout=60)
        self._source = source
        self._pruner = Pruner(self._far._pool, outbox.prune_dedupe)
        self._is_another = False

    def deliver(self, messages: list[Message]) -> None:
        try:
            self._is_another = self._is_another or not self._is_source(messages[0].queue)
            if self._is_another:
                self._far.run(_receive, messages)
        except InvalidMessage as error:
            raise Reject(str(error)) from None
        except Exception as error:
            if self._far._store.fault(error) is None and _is_about_data(error):
                raise
            reason = str(error).partition("\n")[0]  # The rest may quote a row.
            raise Unavailable(f"the other database failed: {reason}") from None
        if not self._is_another:
            raise ConfigurationError("The destination is the queue's own database. Name another.")
        self._pruner.added(len(messages))

    def close(self) -> None:
        self._far.close()

    def _is_source(self, queue: str) -> bool:
        """Whether the target has this relay's lease, and so is the database that it reads.

        Forwarding to that one would send each message round for ever.
        """
        theirs = self._far._pool.fetch(members.list_workers(queue))
        with closing(Pool(self._source, 1)) as source:
            ours = source.fetch(members.list_workers(queue))
        return not {member.id for member in theirs}.isdisjoint(member.id for member in ours)


def _split_schema(url: str) -> tuple[str, str | None]:
    """The URL without its option `onceward_schema`, which no driver knows, and that option."""
    if not (found := re.search(r"(?<=[?&])onceward_schema=([^&]*)&?", url)):
        return url, None
    return (url[: found.start()] + url[found.end() :]).rstrip("?&"), unquote(found[1])


def _receive(tx: Transaction, messages: list[Message]) -> None:
    for (headers, _), alike in groupby(messages, attrgetter("headers", "priority")):
        tx._add(outgoing.forwarded(list(alike), headers, _MEMORY))


def _is_about_data(error: Exception) -> bool:
    """Whether it is a `DataError`, which is the name in every DB-API driver."""
    return any(kind.__name__ == "DataError" for kind in type(error).__mro__)
