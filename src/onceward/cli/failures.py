"""Expected failures, as one line on stderr with no traceback and no password."""

import sys
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import typer
from typer.core import TyperCommand, TyperOption

from onceward.cli.database import chosen_schema, schema_option
from onceward.errors import OncewardError

# Each driver's module, and the base of its errors.
_DRIVERS = {
    "sqlite3": "Error",
    "psycopg": "Error",
    "psycopg2": "Error",
    "pymysql": "Error",
    "MySQLdb": "Error",
    "mssql_python": "Error",
    "pymongo.errors": "PyMongoError",
    "django.db": "Error",
}

# Rewrites the commands that a text advises, where the CLI runs under another name.
reword: ContextVar[Callable[[str], str]] = ContextVar("reword", default=str)


class PlainFailures(TyperCommand):
    # The usual complaint about a stray argument quotes it, and it is often a URL.
    allow_extra_args = True
    exit_code = 1

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        names = [param.name for param in self.params]
        self.takes_database = "db" in names and self.name != "demo"  # The demo makes its own.
        if self.takes_database:
            self.params.insert(names.index("db") + 1, schema_option())

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        # The parser would keep only the last value, and so widen a filter in silence.
        _, _, given = self.make_parser(ctx).parse_args(args=list(args))
        for option in given:
            if isinstance(option, TyperOption) and given.count(option) > 1:
                if option.is_flag or option.multiple:
                    continue
                name = option.opts[0]
                ctx.fail(f"{name} takes one value, and was given more than once. Keep one.")
        return super().parse_args(ctx, args)

    def invoke(self, ctx: Any) -> Any:
        if ctx.args:
            ctx.fail(reword.get()("Too many arguments. A database URL goes after --db."))
        chosen = chosen_schema.set(ctx.params.pop("onceward_schema", None))
        try:
            return super().invoke(ctx)
        except Exception as error:
            if (text := explain(error)) is None:
                raise
            typer.echo(f"Error: {text}", err=True)
            raise typer.Exit(self.exit_code) from None
        finally:
            chosen_schema.reset(chosen)


def explain(error: Exception) -> str | None:
    """One line for an expected failure, or None for a bug."""
    if not isinstance(error, (OncewardError, *_driver_errors())):
        return None
    source = "" if isinstance(error, OncewardError) else "The database failed: "
    return source + printable(reword.get()(" ".join(str(error).split())))


def printable(text: str) -> str:
    """`text` with its control characters spelled out, so that it cannot steer a terminal."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def _driver_errors() -> list[type[Exception]]:
    # A driver that nobody imported has raised nothing.
    return [getattr(sys.modules[n], base) for n, base in _DRIVERS.items() if sys.modules.get(n)]
