"""SQL Server's migrations."""

from onceward.stores.calls import Call, script
from onceward.stores.migrations import Migrations

# So that producers neither queue behind a step nor lose a deadlock to it.
_SHORT_LOCK_WAITS = "set xact_abort on; set lock_timeout 250; set deadlock_priority low;\n"


class MssqlMigrations(Migrations):
    column_types = {  # noqa: RUF012
        "name_type": "nvarchar(400) collate Latin1_General_100_BIN2",
        "id_type": "char(36)",
        "text_type": "nvarchar(max)",
        "bytes_type": "varbinary(max)",
        "time_type": "float",
        "flag_type": "bit",
    }

    def calls(self, start: int, end: int) -> list[Call[None]]:
        """A SET option ends with its call, so each step has its own."""
        options = _SHORT_LOCK_WAITS if start else ""
        return [script("migrate", options + c.operation.sql) for c in super().calls(start, end)]

    def text(self, call: Call[None]) -> str:
        return self.dialect.qualified(super().text(call))

    def printed(self, start: int, end: int) -> list[str]:
        """`sqlcmd` would commit each step on its own. This also works inside a transaction."""
        steps = ["set xact_abort on; begin transaction", *super().printed(start, end), "commit"]
        # The session may go on to other work.
        return [*steps, "set lock_timeout -1; set deadlock_priority normal"] if start else steps
