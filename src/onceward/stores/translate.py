"""Our named statements in the form that a DB-API driver takes."""

import re
from functools import cache
from itertools import repeat
from typing import Any, NamedTuple

import msgspec

from onceward.stores.base import Call
from onceward.stores.dialect import load_dialect
from onceward.stores.literals import render
from onceward.stores.tsql import invocation


class Step(NamedTuple):
    sql: str
    params: Any
    # Whether `params` holds one set for each row, for `executemany`.
    many: bool = False


def translate(dialect: str, paramstyle: str, call: Call) -> list[Step]:
    """The statements behind a call. Its rows are those of the last."""
    name, *params = call
    if dialect == "mongodb":  # Its statements are functions.
        return [Step(name, params)]
    if dialect == "sqlite":
        return _for_sqlite(name, params)
    if dialect == "mysql":
        return [Step(sql, ()) for parts in render(call) for sql in parts]
    if dialect == "mssql":
        sql, bound = invocation(call, "?" if paramstyle == "qmark" else "%s")
        return [Step(sql, tuple(bound))]
    if paramstyle == "numeric_dollar":
        return [Step(load_dialect(dialect).statements[name], tuple(params))]
    sql, order = _with_format_markers(dialect, name)
    return [Step(sql, tuple(params[index] for index in order))]


def _for_sqlite(name: str, params: list[Any]) -> list[Step]:
    """Lists travel as JSON; with payloads among them, row by row."""
    if any(type(param) is list and param and type(param[0]) is bytes for param in params):
        columns = [param if type(param) is list else repeat(param) for param in params]
        return [
            Step(sql, list(zip(*columns[:arity], strict=False)), many=True)
            for sql, arity in sqlite_steps(name)
        ]
    params = [msgspec.json.encode(p).decode() if type(p) is list else p for p in params]
    return [Step(sql, tuple(params[:arity])) for sql, arity in sqlite_steps(name)]


@cache
def sqlite_steps(name: str) -> list[tuple[str, int]]:
    """The statements under one name, each with the number of parameters that it takes."""
    return [
        (sql.strip(), max(map(int, re.findall(r"\?(\d+)", sql)), default=0))
        for sql in load_dialect("sqlite").statements[name].split(";\n")
    ]


@cache
def _with_format_markers(dialect: str, name: str) -> tuple[str, list[int]]:
    sql = load_dialect(dialect).statements[name].replace("%", "%%")
    order = [int(number) - 1 for number in re.findall(r"\$(\d+)", sql)]
    return re.sub(r"\$\d+", "%s", sql), order
