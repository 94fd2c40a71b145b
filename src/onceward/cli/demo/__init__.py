"""`onceward demo`: a small shop keeps its orders and mails through real faults."""

import signal

import typer

from onceward.cli.database import DbOption


def demo(db: DbOption = None) -> None:
    """Watch a small shop get through real faults. Needs no server.

    It uses a temporary SQLite file. With --db postgresql://... it uses a temporary schema there,
    and also loses the replies to COMMIT.
    """
    from onceward.cli.demo.story import play

    # Being terminated must clean up just as Ctrl-C does.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if not play(db):
        raise typer.Exit(1)
