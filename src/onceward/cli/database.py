"""The options `--db` and `--onceward-schema`, and the database that they name."""

from contextvars import ContextVar
from functools import cache
from typing import TYPE_CHECKING, Annotated, Any

import typer

from onceward.errors import ConfigurationError

if TYPE_CHECKING:
    from onceward.stores.base import Store
    from onceward.stores.dialect import Dialect
    from onceward.transactions import Database

DB_VARIABLE = "ONCEWARD_DB"
SCHEMA_VARIABLE = "ONCEWARD_SCHEMA"

# Every command that has --db is given --onceward-schema, so that none can forget it.
chosen_schema: ContextVar[str | None] = ContextVar("chosen_schema", default=None)

# Whether the process is the command's own, and not an application that called it from Python.
from_command_line = ContextVar("from_command_line", default=False)

DbOption = Annotated[
    str | None,
    typer.Option(
        "--db",
        envvar=DB_VARIABLE,
        metavar="URL",
        help="The database: a sqlite, postgresql, mysql, mssql or mongodb URL.",
    ),
]


@cache
def schema_option() -> Any:
    """Taken from a command of its own, since Typer's releases construct an option differently."""
    app = typer.Typer(add_completion=False)
    option = typer.Option(
        envvar=SCHEMA_VARIABLE, metavar="NAME", help="Where Onceward's tables are."
    )

    @app.command()
    def command(onceward_schema: Annotated[str | None, option] = None) -> None: ...

    return typer.main.get_command(app).params[0]


def required(url: str | None) -> str:
    if not url:
        raise ConfigurationError(
            f"No database was given. Pass --db URL or set {DB_VARIABLE}, such as sqlite:///app.db."
        )
    return url


def open_briefly(url: "str | Store | None") -> "Database":
    """A database for a command that someone is waiting on: it soon gives up connecting."""
    import logging

    from onceward import Database, retry
    from onceward.stores.base import Store

    if from_command_line.get():  # Report only the last error, not a warning for each attempt.
        logging.getLogger().addHandler(logging.NullHandler())
    policy = retry(on=(), attempts=2, deadline=2)  # The database's own errors are added.
    # `manage.py` passes a store.
    location = url if isinstance(url, Store) else impatient(required(url))
    return Database(location, schema=chosen_schema.get(), connect_retry=policy)


def dialect_for(url: "str | Store | None") -> "Dialect":
    """For a command that prints SQL. It needs no driver, and does not connect."""
    from onceward.stores import dialect_name, dialect_of
    from onceward.stores.base import Store

    if isinstance(url, Store):
        return url.dialect
    return dialect_of(dialect_name(required(url))).in_schema(chosen_schema.get())


def impatient(url: str) -> str:
    """`url`, with a short wait for a server that does not answer, unless it sets its own."""
    from onceward.stores import dialect_name, dialect_of

    option = dialect_of(dialect_name(url)).short_wait
    if not option or f"{option.partition('=')[0]}=" in url:
        return url
    return f"{url.rstrip('?&')}{'&' if '?' in url else '?'}{option}"
