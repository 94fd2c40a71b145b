"""What an operator's commands run, with the parameters and rows of postgresql_admin.sql."""

from typing import Any

from onceward.stores.base import Rows
from onceward.stores.mongodb._async.context import AsyncContext, Document, reads, writes


def _dead(queue: str, ids: list[str], until: float | None = None) -> Document:
    where = {"queue": queue, "dead": True, "id": {"$in": ids}}
    return where if until is None else where | {"failed_at": {"$lte": until}}


async def _count(db: AsyncContext, table: str, where: Document, *groups: Any) -> Rows:
    """Rows of each group's values, then its size."""
    group = {"$group": {"_id": {f"by{n}": by for n, by in enumerate(groups)}, "count": {"$sum": 1}}}
    found = await db.aggregate(table, {"$match": where}, group)
    names = [f"by{n}" for n in range(len(groups))]
    return [(*map(each["_id"].get, names), each["count"]) for each in found]


@reads
async def count_messages(db: AsyncContext) -> Rows:
    rows: Rows = [(queue, "ready", 0) for queue in await db.values("lanes", "queue", {"lane": 0})]
    now = await db.now()  # After the snapshot, as in `find_work`.
    waiting = {"$or": [{"due_at": None}, {"due_at": {"$gt": now}}]}
    held = set(await db.select("holds", "queue hold", waiting))
    # Grouped by key only where that decides the state.
    held_key = {"$cond": [{"$in": ["$key", {"$literal": _keys(held)}]}, "$key", None]}
    for queue, key, count in await _count(db, "messages", {}, "$queue", held_key):
        rows.append((queue, "blocked" if (queue, key) in held else "ready", count))
    parked = await _count(db, "parked", {}, "$queue", "$hold", "$dead", {"$gt": ["$attempts", 0]})
    for queue, hold, dead, tried, count in parked:
        state = "blocked" if (queue, hold) in held else "ready"
        rows.append((queue, "dead" if dead else "retrying" if tried else state, count))
    due = {"$cond": [{"$lte": ["$due_at", now]}, "ready", "delayed"]}
    rows += await _count(db, "delayed", {}, "$queue", due)
    rows += await _count(db, "workers", {"expires_at": {"$gt": now}}, "$queue", "workers")
    return rows


def _keys(holds: set[tuple[Any, ...]]) -> list[str]:
    return [hold for _, hold in holds if not hold.startswith("\x7f")]


@reads
async def last_death(db: AsyncContext, queue: str) -> Rows:
    dead = {"queue": queue, "dead": True}
    return await db.select("parked", "failed_at", dead, "-failed_at", 1) or [(None,)]


@reads
async def page_dead(db: AsyncContext, queue: str, after: str, until: float, limit: int) -> Rows:
    where = {"queue": queue, "dead": True, "id": {"$gt": after}, "failed_at": {"$lte": until}}
    return await db.select("parked", "id", where, "id", limit)


@reads
async def find_dead(db: AsyncContext, queue: str, ids: list[str]) -> Rows:
    return await db.select("parked", "id", _dead(queue, ids))


@reads
async def describe_dead(db: AsyncContext, queue: str, ids: list[str]) -> Rows:
    """A dead message is first in its hold. Those behind it are parked, or still in its lane."""
    columns = "lane hold id key attempts error failed_at"
    dead = await db.select("parked", columns, _dead(queue, ids), "id")
    lanes, holds = ({"$in": [row[column] for row in dead]} for column in (0, 1))
    parked: dict[str, int]
    unparked: dict[str, int]
    parked = dict(await _count(db, "parked", {"queue": queue, "hold": holds}, "$hold"))
    in_lanes = {"queue": queue, "lane": lanes, "key": holds}
    unparked = dict(await _count(db, "messages", in_lanes, "$key"))
    return [(*facts, parked[hold] - 1 + unparked.get(hold, 0)) for _, hold, *facts in dead]


@reads
async def read_dead(db: AsyncContext, queue: str, id: str) -> Rows:
    return await db.select("parked", "payload headers", _dead(queue, [id]))


@writes
async def lock_dead(db: AsyncContext, queue: str, ids: list[str]) -> None:
    """A second operator's writes conflict, and are run again on what the first has left."""


@writes
async def wake_dead_holds(db: AsyncContext, queue: str, ids: list[str], until: float) -> None:
    holds = await db.values("parked", "hold", _dead(queue, ids, until or 0))
    await db.update("holds", {"queue": queue, "hold": {"$in": holds}}, due_at=await db.now())


@writes
async def retry_dead(db: AsyncContext, queue: str, ids: list[str], until: float) -> None:
    fresh = {"dead": False, "attempts": 0, "crashes": 0, "first_failed_at": None}
    await db.update("parked", _dead(queue, ids, until or 0), **fresh)


@writes
async def drop_dead(db: AsyncContext, queue: str, ids: list[str], until: float) -> None:
    await db.delete("parked", _dead(queue, ids, until or 0))
