"""The project's worker, on which each installed app's `workers` module registers handlers."""

from functools import cache

from django.db import DEFAULT_DB_ALIAS
from django.utils.module_loading import autodiscover_modules

from onceward.errors import ConfigurationError
from onceward.integrations.django.transactions import database
from onceward.worker import Worker


class _ProjectWorker(Worker):
    def __init__(self, alias: str) -> None:
        super().__init__(database(alias))
        self._alias = alias

    def _discover(self) -> None:
        # Not when Django starts: a web process has no use for handlers, and a relay that was made
        # before the test runner has changed DATABASES would keep the real database.
        autodiscover_modules("workers")
        if not (self._handlers or self._sources or self._schedules):
            using = "" if self._alias == DEFAULT_DB_ALIAS else repr(self._alias)
            raise ConfigurationError(
                f"No installed app has a handler for the database {self._alias!r}. In an app's "
                f'workers.py, decorate one with @worker({using}).handler("QUEUE").'
            )


_worker = cache(_ProjectWorker)


def worker(using: str | None = None) -> Worker:
    """The one that `manage.py onceward_work` runs on this database."""
    return _worker(using or DEFAULT_DB_ALIAS)
