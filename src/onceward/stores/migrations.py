"""The numbered steps that take a database from any version of our tables to the latest.

`tables/migrations/` has a file for each number after 1, written once for every SQL database. A file
of the same number in a database's own `migrations/` takes its place, and can include it as the step
`$shared`. Each step in a file ends with a semicolon and a blank line.
"""

import re
from collections.abc import Iterator, Mapping
from importlib.resources import files
from importlib.resources.abc import Traversable
from typing import ClassVar

from onceward.stores.calls import Call, script
from onceward.stores.dialect import Dialect
from onceward.stores.statements import without_comments

_INDEX = re.compile(r"create (?:unique )?index (\w+)")
_TABLE = re.compile(r"create (?:table|sequence) (?:if not exists )?(\w+)")


def numbered_files(folder: str) -> dict[int, Traversable]:
    entries = (files("onceward.stores") / folder / "migrations").iterdir()
    return {int(file.name[:4]): file for file in entries if re.match(r"\d{4}_", file.name)}


def _steps_in(file: Traversable) -> Iterator[str]:
    return filter(None, map(without_comments, file.read_text(encoding="utf-8").split(";\n\n")))


LATEST = max(numbered_files("tables"))


class Migrations:
    # What a file's $name_type, $id_type, $text_type and so on stand for. A name is short
    # text that is compared exactly, and can be indexed.
    column_types: ClassVar[Mapping[str, str]]
    # Makes a step fail rather than wait long for a lock, since producers would queue behind it.
    short_lock_waits: ClassVar[str | None] = None
    # Undoes `lock_schema`, where that would outlast the transaction.
    unlock: ClassVar[str | None] = None

    def __init__(self, dialect: Dialect) -> None:
        self.dialect = dialect

    def calls(self, start: int, end: int) -> list[Call[None]]:
        """What takes a database from the version `start`, 0 if it has no tables, to `end`."""
        statements = ["$create_schema"] if self.dialect.schema and not start else []
        for version in range(start + 1, end + 1):
            if start and self.short_lock_waits:
                statements.append(self.short_lock_waits)
            statements += self.steps(version)
            if version > 1:
                statements.append(f"insert into onceward_migrations (version) values ({version})")
        return [script("migrate", sql) for sql in statements]

    def steps(self, version: int) -> list[str]:
        own, shared = (numbered_files(name).get(version) for name in (self.dialect.name, "tables"))
        steps: list[str] = []
        for sql in _steps_in(own) if own else ["$shared"]:
            steps += map(self.adapt, _steps_in(shared)) if shared and sql == "$shared" else [sql]
        return list(map(self._with_types, steps))

    def adapt(self, sql: str) -> str:
        """A step of a shared file, as this database needs it."""
        return sql

    def _with_types(self, sql: str) -> str:
        return re.sub(r"\$(\w+)", lambda found: self.column_types.get(found[1], found[0]), sql)

    def printed(self, start: int, end: int) -> list[str]:
        """The statements from the version `start` to `end`, for the database's own client."""
        return [self.text(call) for call in self.calls(start, end)]

    def statements_in(self, step: str) -> list[str]:
        """A printed step, in the parts that a driver takes at once."""
        return [step]

    def text(self, call: Call[None]) -> str:
        """As a person would run it, with our schema in it."""
        return self.dialect.sql(call.operation)

    def objects(self) -> dict[str, str | None]:
        """Each table, sequence and index by its name. For an index, what creates it again."""
        steps = (sql for version in range(LATEST) for sql in self.steps(version + 1))
        return dict(found for sql in steps for found in self.created_by(sql))

    def created_by(self, sql: str) -> Iterator[tuple[str, str | None]]:
        if index := _INDEX.match(sql):
            yield index[1], self.text(script("create_index", " ".join(sql.split()) + ";"))
        elif table := _TABLE.match(sql):
            yield table[1], None
