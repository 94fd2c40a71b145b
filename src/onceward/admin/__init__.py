"""The operator's API: what is in the queues, and what to do about it."""

from collections import Counter, defaultdict
from contextlib import closing

from msgspec import Struct

from onceward.stores._sync.pool import Pool
from onceward.stores.base import Call, Rows
from onceward.transactions import AsyncDatabase, Database


class QueueStatus(Struct, frozen=True):
    """Each message counts once. `blocked` ones wait behind a retrying or dead one of their key."""

    ready: int = 0
    delayed: int = 0
    retrying: int = 0
    blocked: int = 0
    dead: int = 0
    workers: int = 0


class Admin:
    def __init__(self, db: Database | AsyncDatabase) -> None:
        self._store = db._store.native()
        self._policy = db._settings.upkeep

    def status(self) -> dict[str, QueueStatus]:
        [rows] = self._run(("count_messages",))
        counts: defaultdict[str, Counter[str]] = defaultdict(Counter)
        for queue, state, count in rows:
            counts[queue][state] += count
        return {queue: QueueStatus(**counts[queue]) for queue in sorted(counts)}

    def _run(self, *calls: Call) -> list[Rows]:
        with closing(Pool(self._store, 1)) as pool:
            return self._policy.call(pool.run, *calls, timeout=None)
