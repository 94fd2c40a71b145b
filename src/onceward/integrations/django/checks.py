"""Reports what `onceward doctor` finds, as system checks."""

import sys
from collections.abc import Iterable, Iterator
from typing import Any

from django.core import checks
from django.db import connections, router
from django.db.migrations.executor import MigrationExecutor

from onceward import Database, retry
from onceward.admin import Admin, Finding
from onceward.integrations.borrowed.store import controlled_drivers
from onceward.integrations.django.advice import for_manage_py
from onceward.integrations.django.reconnecting import is_in_memory
from onceward.integrations.django.store import DjangoStore


def has_tables(alias: str) -> bool:
    """Whether `migrate` puts Onceward's tables in this database."""
    supported = controlled_drivers(connections[alias].vendor)
    return bool(supported and router.allow_migrate(alias, "onceward"))


def check_databases(databases: Iterable[str] | None = None, **_: Any) -> list[Any]:
    """Only warnings, since an error would stop the `migrate` that mends it, and every test run."""
    return [
        checks.Warning(
            for_manage_py(alias, finding.text),
            hint=finding.remedy and for_manage_py(alias, finding.remedy),
            obj=f"DATABASES[{alias!r}]",
            id=f"onceward.{finding.check}",
        )
        for alias in databases or ()
        if has_tables(alias) and not is_in_memory(connections[alias])
        for finding in _examine(alias)
        if finding.level != "ok"
    ]


def _is_about_to_migrate(alias: str) -> bool:
    """It would be odd for `migrate` to advise running it. Django does not tell a check who asks."""
    if sys.argv[1:2] != ["migrate"]:
        return False
    executor = MigrationExecutor(connections[alias])
    return bool(executor.migration_plan(executor.loader.graph.leaf_nodes("onceward")))


def _examine(alias: str) -> Iterator[Finding]:
    briefly = retry(on=(), attempts=1)
    try:
        if _is_about_to_migrate(alias):
            return
        with Database(DjangoStore(alias), connect_retry=briefly) as database:
            yield from Admin(database).doctor()
    except Exception as error:  # Whatever it is, the command that runs the checks must go on.
        yield Finding(
            "error", "connection", f"Could not be checked: {' '.join(str(error).split())}"
        )
