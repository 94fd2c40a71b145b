"""SQLite has no logins."""

from onceward.errors import ConfigurationError
from onceward.stores.grants import Grants, Rights


class SqliteGrants(Grants):
    def statements(self, login: str, wanted: Rights) -> list[str]:
        raise ConfigurationError(
            "SQLite has no grants. Let the user read and write the file and its folder."
        )
