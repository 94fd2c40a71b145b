"""Commands that do one thing to a database and exit."""

from typing import Annotated

import typer

from onceward.cli.database import DbOption, open_briefly, required
from onceward.cli.failures import printable

_COUNTS = ("ready", "delayed", "retrying", "blocked", "dead", "workers")
_ALARMS = {"retrying": "yellow", "blocked": "yellow", "dead": "bold red"}


def migrate(
    db: DbOption = None,
    sql: Annotated[bool, typer.Option("--sql", help="Print the SQL, and do not connect.")] = False,
) -> None:
    """Create or upgrade Onceward's tables. Safe to repeat."""
    if sql:
        _print_schema(required(db))
        return
    with open_briefly(db) as database:
        changed = database.migrate()
    typer.echo("Migrated." if changed else "Already up to date.", err=True)


def status(
    db: DbOption = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, not a table.")] = False,
) -> None:
    """Count the messages and workers of each queue."""
    import json

    import msgspec

    from onceward import Admin

    with open_briefly(db) as database:
        queues = msgspec.to_builtins(Admin(database).status())
    if as_json:
        typer.echo(json.dumps({"queues": queues}))
    elif queues:
        _print_table(queues)
    else:
        typer.echo("No queue has messages or workers.", err=True)


def _print_schema(url: str) -> None:
    from onceward.errors import ConfigurationError
    from onceward.stores import dialect_name
    from onceward.stores.dialect import load_dialect

    if dialect_name(url) == "mongodb":
        raise ConfigurationError("MongoDB has no SQL to print. Run `onceward migrate` on it.")
    dialect = load_dialect(dialect_name(url))
    statements = [dialect.statements[name] for name in dialect.schema]
    if dialect.name == "sqlite":
        statements.insert(0, "pragma journal_mode = wal")
    typer.echo("\n\n".join(f"{statement};" for statement in statements))


def _print_table(queues: dict[str, dict[str, int]]) -> None:
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    columns = [Column(name, justify="right", no_wrap=True) for name in _COUNTS]
    table = Table(Column("queue", overflow="fold"), *columns, box=None, pad_edge=False)
    for queue, counts in sorted(queues.items()):
        cells = [
            Text(f"{counts[name]:,}", _ALARMS.get(name, "") if counts[name] else "dim")
            for name in _COUNTS
        ]
        table.add_row(Text(printable(queue)), *cells)
    Console().print(table)
