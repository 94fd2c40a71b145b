"""Finds a queue's dead messages, and describes, retries or drops them a page at a time."""

from collections.abc import Callable, Iterable, Iterator
from datetime import UTC, datetime
from typing import Any
from uuid import UUID

import msgspec

from onceward.errors import ConfigurationError, NotDead
from onceward.message import codec
from onceward.stores.base import Rows

Ids = str | UUID | Iterable[str | UUID]

PAGE = 500
_MAX_IDS_IN_ERROR = 10


class DeadMessage(msgspec.Struct, frozen=True):
    """`behind` counts the messages it holds up. The fields after it are read only on request."""

    id: str
    key: str | None
    attempts: int
    error: str
    failed_at: datetime
    behind: int
    payload: Any = None
    headers: dict[str, str] | None = None
    # If so, `payload` is the stored bytes.
    undecodable: bool = False

    def __repr__(self) -> str:
        # The error may quote the payload, and neither belongs in a log.
        return f"<DeadMessage {self.id} key={self.key!r} attempts={self.attempts}>"


class DeadLetters:
    """The messages of a queue that are dead at this moment: `ids`, or with none, all of them."""

    def __init__(self, run: Callable[..., list[Rows]], queue: str, ids: list[str]) -> None:
        self._run = run
        self._queue = queue
        self._named = [ids[start : start + PAGE] for start in range(0, len(ids), PAGE)]
        found = {id for page in self._named for (id,) in run(("find_dead", queue, page))[0]}
        if missing := [id for id in ids if id not in found]:
            more = len(missing) - _MAX_IDS_IN_ERROR
            names = ", ".join(missing[:_MAX_IDS_IN_ERROR]) + f" and {more:,} more" * (more > 0)
            raise NotDead(
                f"The queue {queue!r} has no dead message {names}. Nothing was changed. "
                "List its dead messages: one may have been retried or dropped already."
            )
        [[(self._last_death,)]] = run(("last_death", queue))

    def describe(self, payloads: bool) -> Iterator[DeadMessage]:
        for ids in self._pages():
            [rows] = self._run(("describe_dead", self._queue, ids))
            for id, key, attempts, error, failed_at, behind in rows:
                facts = (id, key, attempts, error, datetime.fromtimestamp(failed_at, UTC), behind)
                if not payloads:
                    yield DeadMessage(*facts)
                    continue
                # One at a time, since each may be large. It may also have gone meanwhile.
                for payload, headers in self._run(("read_dead", self._queue, id))[0]:
                    yield DeadMessage(*facts, *_decode(payload, headers))

    def settle(self, statement: str) -> int:
        count = 0
        for ids in self._pages():
            which = (self._queue, ids, self._last_death)
            self._run(
                ("lock_dead", self._queue, ids), ("wake_dead_holds", *which), (statement, *which)
            )
            count += len(ids)  # Not the rows written: there are none when a write is repeated.
        return count

    def _pages(self) -> Iterator[list[str]]:
        if self._named:
            yield from self._named
            return
        after = str(UUID(int=0))
        while rows := self._run(("page_dead", self._queue, after, self._last_death, PAGE))[0]:
            yield [id for (id,) in rows]
            [after] = rows[-1]


def check_ids(ids: Ids) -> list[str]:
    several = isinstance(ids, Iterable) and not isinstance(ids, str | bytes)
    return sorted(set(map(_check_id, ids if several else [ids])))  # type: ignore[arg-type]


def _check_id(id: object) -> str:
    text = str(id)
    try:
        return str(UUID(text))
    except ValueError:
        name = "A URL" if "://" in text else repr(text[:80])  # A URL may hold a password.
        raise ConfigurationError(
            f"{name} is not a message id. Pass a UUID from the list of dead messages."
        ) from None


def _decode(payload: bytes, headers: str | bytes | None) -> tuple[Any, dict[str, str] | None, bool]:
    decoded = None
    try:
        decoded = msgspec.json.decode(headers or "{}", type=dict[str, str])
        return codec.decode(payload), decoded, False
    except Exception:  # A damaged row can make any of the codec's readers raise.
        return payload, decoded, True
