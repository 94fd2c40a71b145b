"""Creates Onceward's tables, unless `onceward migrate` has."""

from typing import Any

from django.db import migrations

from onceward.integrations.django import database
from onceward.integrations.django.store import VENDORS


def create_tables(apps: Any, editor: Any) -> None:
    if editor.connection.vendor in VENDORS:  # A project's other databases migrate too.
        database(editor.connection.alias).migrate()


class Migration(migrations.Migration):  # type: ignore[misc]
    # It has a transaction of its own, and SQLite can switch to WAL only outside one.
    atomic = False
    # Going back keeps the tables: they may hold messages.
    operations = (migrations.RunPython(create_tables, migrations.RunPython.noop),)
