"""The operations that only PostgreSQL has. statements/session.sql has their statements."""

from typing import NamedTuple, Protocol

from onceward.stores.calls import Call, calls_of


class Backend(NamedTuple):
    pid: int
    # The schema in which the session finds our tables.
    schema: str | None


class Home(NamedTuple):
    """A schema that has our tables."""

    schema: str
    visible_now: bool
    # With the search_path that the session started with.
    visible_at_first: bool


class Session(Protocol):
    def use_indexes(self) -> Call[None]: ...

    def backend_pid(self) -> Call[Backend]: ...

    def list_homes(self) -> Call[Home]: ...

    def wake_joined(self, queues: list[str]) -> Call[None]: ...

    def reset_settings(self) -> Call[None]: ...

    def reset_session(self) -> Call[bool]:
        """What RESET ALL leaves. Says whether there may be temporary tables to discard."""

    def read_session_settings(self, names: list[str]) -> Call[object]: ...

    def restore_session_settings(self, values: str) -> Call[None]:
        """From a JSON object."""


session = calls_of(Session)
