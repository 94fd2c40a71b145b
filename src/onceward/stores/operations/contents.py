"""What our tables hold, for tests and one-off commands. These may scan a whole table."""

from typing import NamedTuple, Protocol

from onceward.stores.calls import Call, calls_of
from onceward.stores.records import Id, Name


class Listed(NamedTuple):
    id: str
    queue: str
    key: str | None
    payload: bytes
    headers: str | None
    position: int
    # These three belong to a parked message.
    attempts: int = 0
    dead: bool = False
    parked_as: str | None = None
    # Stored as part of its queue's name.
    priority: int = 0


class Contents(Protocol):
    def list_all(self) -> Call[Listed]:
        """Of every queue, in the order of delivery."""

    def delete_by_id(self, id: Id) -> Call[None]: ...

    def delete_all(self) -> Call[None]: ...


class Overdue(NamedTuple):
    id: str
    # Negative until it is due.
    seconds: float


class StoredTimes(Protocol):
    """For a test's clock."""

    def list_delayed_ages(self) -> Call[Overdue]: ...

    def move_back_delayed(self, seconds: float) -> Call[None]: ...

    def move_back_names(self, seconds: float) -> Call[None]: ...

    def move_back_dedupe(self, seconds: float) -> Call[None]: ...

    def move_back_steps(self, seconds: float) -> Call[None]: ...

    def move_back_signals(self, seconds: float) -> Call[None]: ...

    def move_back_retries(self, seconds: float) -> Call[None]: ...


class DedupeKeys(Protocol):
    def find_dedupe_ids(self, queue: Name, names: list[Name]) -> Call[str]:
        """For each of these keys, the id of the one message that was stored."""


all_parked = calls_of(Contents, "parked")
all_in_lanes = calls_of(Contents, "messages")
all_delayed = calls_of(Contents, "delayed")
stored_times = calls_of(StoredTimes)
dedupe_keys = calls_of(DedupeKeys)
