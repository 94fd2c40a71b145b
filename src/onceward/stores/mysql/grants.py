"""Grants on MySQL and MariaDB."""

from onceward.retrying.detector import causes
from onceward.stores.grants import Ask, Grants, Held

_DENIED, _NO_SUCH_TABLE = 1142, 1146
# Unlike the lists of grants, this counts roles and wildcards too. It says nothing of DELETE.
_COLUMNS = (
    "select table_name, privileges from information_schema.columns "
    "where table_schema = database() and left(table_name, 9) = 'onceward_' and ordinal_position = 1"
)


class MysqlGrants(Grants):
    def held(self, run: Ask) -> Held:
        [(login,)] = self._ask(run, "select current_user()")
        listed: dict[str, str] = dict(self._ask(run, _COLUMNS))
        rights = {}
        for table in self.tables():
            # Preparing checks the right and deletes nothing. A read-only server refuses EXPLAIN.
            refusal = self._refusal(run, f"prepare probe from 'delete from {table}'")
            if refusal != _NO_SUCH_TABLE:
                words = listed.get(table, "").upper().split(",") + ["DELETE"] * (not refusal)
                rights[table] = [word for word in super().rights(table, "siud") if word in words]
        return Held(login, rights)

    def rights(self, table: str, letters: str) -> list[str]:
        # Before it updates such a table, script.py may grow its file with a row that it rolls back.
        grows = "u" in letters and f"fill_{table}" in self.dialect.pieces
        return super().rights(table, letters + "i" * grows)

    def quoted(self, login: str) -> str:
        return "@".join(f"`{part.replace('`', '``')}`" for part in login.rsplit("@", 1))

    def _refusal(self, run: Ask, sql: str) -> int | None:
        try:
            self._ask(run, sql)
        except Exception as error:
            for number in (_DENIED, _NO_SUCH_TABLE):
                if any(link.args[:1] == (number,) for link in causes(error)):
                    return number
            raise
        return None
