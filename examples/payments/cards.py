"""Plays the card network: an outside service, with a file of its own."""

import os
import sqlite3
from contextlib import closing

LIMIT = 100_000
FILE = os.environ.get("CARD_NETWORK", "card_network.db")


def tell(authorisation: str, state: str) -> None:
    """Only a held authorisation can change.

    So a repeat does nothing, and neither does a hold that arrives after its own release.
    """
    with closing(sqlite3.connect(FILE, isolation_level=None)) as network:
        network.execute("create table if not exists holds (id text primary key, state text)")
        network.execute(
            "insert into holds values (:id, :state)"
            " on conflict (id) do update set state = :state where state = 'held'",
            {"id": authorisation, "state": state},
        )


async def authorise(authorisation: str, cents: int) -> bool:
    if cents <= LIMIT:
        tell(authorisation, "held")
    return cents <= LIMIT
