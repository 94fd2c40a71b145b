"""One Django migration for each of Onceward's, so that `manage.py migrate` has something to run."""

from typing import Any

from django.db import migrations

from onceward.errors import ConfigurationError
from onceward.integrations.django import database


def migrate(apps: Any, editor: Any) -> None:
    try:
        db = database(editor.connection.alias)
    except ConfigurationError as error:
        raise ConfigurationError(
            f"{error} If Onceward is not to use it, have a router's allow_migrate return False "
            'for it and the app "onceward".'
        ) from None
    db.migrate()


class Upgrade(migrations.Migration):  # type: ignore[misc]
    """Brings Onceward's tables to the latest version, unless `onceward migrate` has."""

    # It has transactions of its own, and SQLite can switch to WAL only outside one.
    atomic = False
    # Going back keeps the tables: they may hold messages.
    operations = (migrations.RunPython(migrate, migrations.RunPython.noop),)
