"""A statement's results, read to their end."""

from collections import deque
from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple


class ResultSet(NamedTuple):
    description: Any
    rows: list[Any]
    rowcount: int


def drain(cursor: Any) -> list[ResultSet]:
    """An error late in a batch is raised only once the results before it have been read."""
    sets = []
    while True:
        description, rowcount = cursor.description, cursor.rowcount
        rows = cursor.fetchall() if description else []
        sets.append(ResultSet(description, rows, len(rows) if description else rowcount))
        if not cursor.nextset():
            return sets


class Results:
    """The reading half of a cursor. The driver's own would keep the connection busy."""

    def __init__(self, sets: list[ResultSet]) -> None:
        self._sets = deque(sets)
        self.nextset()

    def nextset(self) -> bool:
        if not self._sets:
            self._rows: Iterator[Any] = iter(())
            return False
        self.description, rows, self.rowcount = self._sets.popleft()
        self._rows = iter(rows)
        return True

    def fetchone(self) -> Any:
        return next(self._rows, None)

    def fetchval(self) -> Any:
        row = self.fetchone()
        return None if row is None else row[0]

    def fetchmany(self, size: int = 1) -> list[Any]:
        return list(islice(self._rows, size))

    def fetchall(self) -> list[Any]:
        return list(self._rows)

    def __iter__(self) -> Iterator[Any]:
        return self._rows
