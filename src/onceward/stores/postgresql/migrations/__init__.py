"""PostgreSQL's migrations."""

from onceward.stores.calls import Call
from onceward.stores.migrations import Migrations

_COPY_SETTINGS = """select
    set_config('{target}lock_timeout', current_setting('{source}lock_timeout'), false),
    set_config('{target}search_path', current_setting('{source}search_path'), false)"""
# A new table would go in the first schema of the search_path, which may be the login's own.
_BESIDE_OUR_TABLES = """select set_config('search_path', relnamespace::regnamespace::text, false)
from pg_class where oid = 'onceward_schema'::regclass"""


class PostgresMigrations(Migrations):
    column_types = {  # noqa: RUF012
        "name_type": 'text collate "C"',
        "id_type": "uuid",
        "text_type": "text",
        "bytes_type": "bytea",
        "time_type": "timestamptz",
        "flag_type": "boolean",
    }
    short_lock_waits = "set local lock_timeout = '250ms'"

    def text(self, call: Call[None]) -> str:
        return self.dialect.steps(call, "numeric_dollar")[0].sql

    def printed(self, start: int, end: int) -> list[str]:
        """It may run outside a transaction, or inside one that goes on to other work.

        So it changes settings for the session, and puts them back at the end.
        """
        steps = [sql.replace("set local lock_", "set lock_") for sql in super().printed(start, end)]
        if start and not self.dialect.schema:
            steps.insert(0, _BESIDE_OUR_TABLES)
        return [
            _COPY_SETTINGS.format(source="", target="onceward."),
            *steps,
            _COPY_SETTINGS.format(source="onceward.", target=""),
        ]
