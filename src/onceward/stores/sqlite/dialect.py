"""SQLite's capabilities, and our statements in the form that sqlite3 takes."""

import re
from collections.abc import Callable
from functools import cache
from itertools import repeat
from typing import Any

import msgspec

from onceward.stores.calls import Call, Operation, Value
from onceward.stores.dialect import Dialect, Step
from onceward.stores.operations.admin import Heads, Samples
from onceward.stores.operations.leases import Definitions, Positions
from onceward.stores.statements import MARKER, columns_of, json_rows

_Take = Callable[[tuple[Any, ...]], Any]


class SqliteDialect(Dialect):
    name = "sqlite"
    capabilities = frozenset({Positions, Definitions, Samples, Heads})
    spellings = {  # noqa: RUF012
        "now": "julianday('now')",
        "after": "$now + $1 / 86400.0",
        "age": "(($now - $1) * 86400)",
        "unix": "round(($1 - 2440587.5) * 86400, 3)",
        "from_unix": "($1 / 86400.0 + 2440587.5)",
        "in": "in (select value from json_each($1))",
        "bytes": "cast($1 as blob)",
        "code": "unicode($1)",
        "index": "indexed by onceward_$1_$2",
    }

    def each(self, alias: str, columns: dict[str, tuple[str, Value]]) -> str:
        markers = ", ".join(marker for marker, _ in columns.values())
        fields = (f"json_extract(value, '$[{n}]') as {name}" for n, name in enumerate(columns))
        return f"(select {', '.join(fields)} from json_each(:json({markers}))) as {alias}"

    def steps(self, call: Call[Any], paramstyle: str = "qmark") -> list[Step]:
        args, steps = call.args, []
        for sql, takers, many in self._statements(call.operation):
            values = [take(args) for take in takers]
            if many:
                columns = [value if type(value) is list else repeat(value) for value in values]
                steps.append(Step(sql, list(zip(*columns, strict=False)), many=True))
            else:
                steps.append(Step(sql, tuple(values)))
        return steps

    @cache  # noqa: B019
    def writes(self, operation: Operation) -> bool:
        return not all(sql.startswith("select") for sql, _, _ in self._statements(operation))

    @cache  # noqa: B019
    def _statements(self, operation: Operation) -> list[tuple[str, list[_Take], bool]]:
        """Lists travel as JSON, but with payloads among them, row by row."""
        many = "payloads" in operation.parameters
        return [
            (*_bind(sql.strip(), operation, many), many) for sql in self.sql(operation).split(";\n")
        ]


def _bind(sql: str, operation: Operation, many: bool) -> tuple[str, list[_Take]]:
    markers = list(dict.fromkeys(MARKER.findall(sql)))

    def number(found: re.Match[str]) -> str:
        return f"?{markers.index(found[1]) + 1}"

    def taker(marker: str) -> _Take:
        if columns := columns_of(operation, marker):
            return lambda args: _json(json_rows(columns, args))
        value = operation.value(marker)
        return (lambda args: _json(value.take(args))) if value.is_list and not many else value.take

    return MARKER.sub(number, sql), list(map(taker, markers))


def _json(values: list[Any]) -> str:
    return msgspec.json.encode(values).decode()


dialect = SqliteDialect.in_schema(None)
