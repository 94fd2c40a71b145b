# Generated from ../_async/admin.py by scripts/generate_sync.py.
"""What an operator's commands run, with the parameters and rows of postgresql_admin.sql."""

from typing import Any

from onceward.stores.base import Rows
from onceward.stores.mongodb._sync.context import Context, Document, reads, writes


def _dead(queue: str, ids: list[str], until: float | None = None) -> Document:
    where = {"queue": queue, "dead": True, "id": {"$in": ids}}
    return where if until is None else where | {"failed_at": {"$lte": until}}


def _count(db: Context, table: str, where: Document, *groups: Any) -> Rows:
    """Rows of each group's values, then its size."""
    group = {"$group": {"_id": {f"by{n}": by for n, by in enumerate(groups)}, "count": {"$sum": 1}}}
    found = db.aggregate(table, {"$match": where}, group)
    names = [f"by{n}" for n in range(len(groups))]
    return [(*map(each["_id"].get, names), each["count"]) for each in found]


@reads
def count_messages(db: Context) -> Rows:
    rows: Rows = [(queue, "ready", 0) for queue in db.values("lanes", "queue", {"lane": 0})]
    now = db.now()  # After the snapshot, as in `find_work`.
    waiting = {"$or": [{"due_at": None}, {"due_at": {"$gt": now}}]}
    held = set(db.select("holds", "queue hold", waiting))
    # Grouped by key only where that decides the state.
    held_key = {"$cond": [{"$in": ["$key", {"$literal": _keys(held)}]}, "$key", None]}
    for queue, key, count in _count(db, "messages", {}, "$queue", held_key):
        rows.append((queue, "blocked" if (queue, key) in held else "ready", count))
    parked = _count(db, "parked", {}, "$queue", "$hold", "$dead", {"$gt": ["$attempts", 0]})
    for queue, hold, dead, tried, count in parked:
        state = "blocked" if (queue, hold) in held else "ready"
        rows.append((queue, "dead" if dead else "retrying" if tried else state, count))
    due = {"$cond": [{"$lte": ["$due_at", now]}, "ready", "delayed"]}
    rows += _count(db, "delayed", {}, "$queue", due)
    rows += _count(db, "workers", {"expires_at": {"$gt": now}}, "$queue", "workers")
    return rows


def _keys(holds: set[tuple[Any, ...]]) -> list[str]:
    return [hold for _, hold in holds if not hold.startswith("\x7f")]


@reads
def last_death(db: Context, queue: str) -> Rows:
    dead = {"queue": queue, "dead": True}
    return db.select("parked", "failed_at", dead, "-failed_at", 1) or [(None,)]


@reads
def page_dead(db: Context, queue: str, after: str, until: float, limit: int) -> Rows:
    where = {"queue": queue, "dead": True, "id": {"$gt": after}, "failed_at": {"$lte": until}}
    return db.select("parked", "id", where, "id", limit)


@reads
def find_dead(db: Context, queue: str, ids: list[str]) -> Rows:
    return db.select("parked", "id", _dead(queue, ids))


@reads
def describe_dead(db: Context, queue: str, ids: list[str]) -> Rows:
    """A dead message is first in its hold. Those behind it are parked, or still in its lane."""
    columns = "lane hold id key attempts error failed_at"
    dead = db.select("parked", columns, _dead(queue, ids), "id")
    lanes, holds = ({"$in": [row[column] for row in dead]} for column in (0, 1))
    parked: dict[str, int]
    unparked: dict[str, int]
    parked = dict(_count(db, "parked", {"queue": queue, "hold": holds}, "$hold"))
    in_lanes = {"queue": queue, "lane": lanes, "key": holds}
    unparked = dict(_count(db, "messages", in_lanes, "$key"))
    return [(*facts, parked[hold] - 1 + unparked.get(hold, 0)) for _, hold, *facts in dead]


@reads
def read_dead(db: Context, queue: str, id: str) -> Rows:
    return db.select("parked", "payload headers", _dead(queue, [id]))


@writes
def lock_dead(db: Context, queue: str, ids: list[str]) -> None:
    """A second operator's writes conflict, and are run again on what the first has left."""


@writes
def wake_dead_holds(db: Context, queue: str, ids: list[str], until: float) -> None:
    holds = db.values("parked", "hold", _dead(queue, ids, until or 0))
    db.update("holds", {"queue": queue, "hold": {"$in": holds}}, due_at=db.now())


@writes
def retry_dead(db: Context, queue: str, ids: list[str], until: float) -> None:
    fresh = {"dead": False, "attempts": 0, "crashes": 0, "first_failed_at": None}
    db.update("parked", _dead(queue, ids, until or 0), **fresh)


@writes
def drop_dead(db: Context, queue: str, ids: list[str], until: float) -> None:
    db.delete("parked", _dead(queue, ids, until or 0))
