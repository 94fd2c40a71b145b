"""Commands that show, retry and drop dead messages."""

from typing import TYPE_CHECKING, Annotated

import typer

from onceward.cli.database import DbOption, open_briefly
from onceward.cli.failures import PlainFailures, printable

if TYPE_CHECKING:
    from onceward.admin import DeadMessage

app = typer.Typer(help="Show, retry or drop dead messages.", no_args_is_help=True)

Queue = Annotated[str, typer.Argument(help="The queue, such as mail.")]
Ids = Annotated[list[str] | None, typer.Argument(metavar="[ID]...", help="Ids of dead messages.")]
All = Annotated[bool, typer.Option("--all", help="Every message of the queue that is dead now.")]


@app.command("list", cls=PlainFailures)
def list_dead(
    queue: Queue,
    ids: Ids = None,
    db: DbOption = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print a JSON object a line.")] = False,
    payloads: Annotated[bool, typer.Option("--payloads", help="Add payloads and headers.")] = False,
) -> None:
    """Show dead messages. Name some to see their tracebacks."""
    from onceward import Admin

    message = None
    with open_briefly(db) as database:
        for message in Admin(database).dead(queue, ids or (), payloads=payloads):
            typer.echo(_json(message, payloads) if as_json else _text(message, payloads, bool(ids)))
    if message is None:
        typer.echo(f"The queue {queue!r} has no dead messages.", err=True)


@app.command(cls=PlainFailures)
def retry(queue: Queue, ids: Ids = None, everything: All = False, db: DbOption = None) -> None:
    """Deliver dead messages again, with a fresh set of attempts."""
    from onceward import Admin

    _require_choice(ids, everything)
    with open_briefly(db) as database:
        _report("Retrying", Admin(database).retry(queue, ids or (), all=everything))


@app.command(cls=PlainFailures)
def drop(queue: Queue, ids: Ids = None, everything: All = False, db: DbOption = None) -> None:
    """Delete dead messages for good, so that their keys go on."""
    from onceward import Admin

    _require_choice(ids, everything)
    with open_briefly(db) as database:
        _report("Dropped", Admin(database).drop(queue, ids or (), all=everything))


def _require_choice(ids: list[str] | None, everything: bool) -> None:
    if bool(ids) == everything:
        raise typer.BadParameter("Name ids, or pass --all for every dead message, but not both.")


def _report(verb: str, count: int) -> None:
    typer.echo(f"{verb} {count:,} message{'s' * (count != 1)}.", err=True)


def _json(message: "DeadMessage", payloads: bool) -> str:
    import json

    names = ["id", "key", "attempts", "error", "behind", *["headers", "undecodable"] * payloads]
    fields = {name: getattr(message, name) for name in names}
    fields["failed_at"] = message.failed_at.isoformat()
    if payloads:
        fields["payload"] = repr(message.payload)
    return json.dumps(fields)


def _text(message: "DeadMessage", payloads: bool, traceback: bool) -> str:
    error = message.error.rstrip().split("\n")
    key = "no key" if message.key is None else f"key {message.key!r}"
    details = [
        f"{key}, attempts {message.attempts:,}, {message.behind:,} behind it",
        *(error if traceback else error[-1:]),
    ]
    if payloads:
        label = "undecodable" if message.undecodable else "payload"
        details += [f"headers: {message.headers!r}", f"{label}: {message.payload!r}"]
    title = f"{message.id}  {message.failed_at:%Y-%m-%d %H:%M:%S} UTC"
    return "\n  ".join(map(printable, [title, *details]))
