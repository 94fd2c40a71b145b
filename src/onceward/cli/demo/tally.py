"""The demo's verdict, from what the database and the mail server really hold."""

from __future__ import annotations

from collections.abc import Sequence

from rich.table import Column, Table
from rich.text import Text

from onceward.cli.demo.mail_server import Received
from onceward.cli.demo.screen import Screen


def report(
    screen: Screen, taken: int, rows: Sequence[int], mails: Sequence[Received], finished: bool
) -> bool:
    """Print the count of orders 1 to `taken`, and return whether every promise was kept."""
    expected = set(range(1, taken + 1))
    first_copies = list(dict.fromkeys(mails))
    faults = {
        "orders missing": len(expected - set(rows)),
        "orders written twice": len(rows) - len(set(rows)),
        "mails missing": len(expected - {mail.order for mail in mails}),
        "mails out of order": _overtaken(first_copies),
    }
    counts = {
        "orders taken": taken,
        "orders in the database": len(rows),
        "mails at the server": len(mails),
        # No fault: SMTP cannot undo a mail that was accepted just before its sender died.
        "mails repeated": len(mails) - len(first_copies),
    }
    table = Table(Column(), Column(justify="right"), box=None, show_header=False)
    for label, count in counts.items():
        table.add_row(label, str(count))
    for label, count in faults.items():
        table.add_row(label, Text(str(count), "bold red" if count else "green"))
    screen.heading("The count", "from the database and the mail server")
    screen.console.print(table)
    screen.console.print()

    kept = finished and not any(faults.values())
    if kept:
        screen.console.print("Every order committed once, and every mail arrived.", style="green")
    else:
        screen.console.print("The demo FAILED.", style="bold red")
    return kept


def _overtaken(mails: Sequence[Received]) -> int:
    return sum(
        any(other.recipient == mail.recipient and other.order > mail.order for other in mails[:at])
        for at, mail in enumerate(mails)
    )
