"""Topics: who subscribes, the copies of what is published, and what nobody heard."""

from typing import NamedTuple, Protocol

from onceward.stores.calls import Call, calls_of
from onceward.stores.records import Id, Lane, Name


class Subscription(NamedTuple):
    topic: str
    queue: str


class Unheard(NamedTuple):
    topic: str
    # Seconds since its latest note.
    age: float


class Subscriptions(Protocol):
    def subscribe(self, topic: Name, queue: Name) -> Call[int]:
        """A row if it is new."""

    def unsubscribe(self, topic: Name, queue: Name) -> Call[int]:
        """A row if it was there."""

    def find_subscribers(self, topics: list[Name]) -> Call[Subscription]: ...

    def list_subscriptions(self) -> Call[Subscription]: ...


class Copies(Protocol):
    def enqueue_copies(
        self,
        queues: list[Name],
        headers: str | None,
        lanes: list[Lane],
        ids: list[Id],
        keys: list[Name | None],
        payloads: list[bytes],
    ) -> Call[None]:
        """As `enqueue`, with a queue for each message."""

    def delay_copies(
        self,
        queues: list[Name],
        headers: str | None,
        lanes: list[Lane],
        ids: list[Id],
        keys: list[Name | None],
        payloads: list[bytes],
        seconds: float,
    ) -> Call[None]: ...

    def claim_dedupe(
        self, scope: Name, names: list[Name], ids: list[Id], window: float
    ) -> Call[str]:
        """Claims as `enqueue_unless_seen` does. Of `ids`, it returns only those that won."""


class UnheardNotes(Protocol):
    """`since` is in seconds from now, and so is negative."""

    def note_unheard(self, id: Id, topic: Name) -> Call[None]: ...

    def find_unheard(self, topics: list[Name], since: float) -> Call[str]: ...

    def list_unheard(self) -> Call[Unheard]: ...

    def list_old_unheard(self, since: float, limit: int) -> Call[str]:
        """The ids of notes from before then."""

    def forget_unheard(self, id: Id) -> Call[None]: ...


subscriptions = calls_of(Subscriptions)
copies = calls_of(Copies)
unheard = calls_of(UnheardNotes)
