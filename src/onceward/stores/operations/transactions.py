"""What a producer asks."""

from typing import NamedTuple, Protocol

from onceward.stores.calls import Call, calls_of
from onceward.stores.records import BatchProgress, Id, Lane, Name, OnceResult, Prose, Token


class Whereabouts(NamedTuple):
    queue: str
    headers: str | None


class Outbox(Protocol):
    def enqueue_one(
        self, queue: Name, headers: str | None, lane: Lane, id: Id, key: Name | None, payload: bytes
    ) -> Call[None]: ...

    def enqueue(
        self,
        queue: Name,
        headers: str | None,
        lanes: list[Lane],
        ids: list[Id],
        keys: list[Name | None],
        payloads: list[bytes],
    ) -> Call[None]: ...

    def delay(
        self,
        queue: Name,
        headers: str | None,
        lanes: list[Lane],
        ids: list[Id],
        keys: list[Name | None],
        payloads: list[bytes],
        seconds: float,
    ) -> Call[None]:
        """Here and below, `seconds` is a delay or a time: see `message.timing.FIRST_TIME`."""

    def enqueue_unless_seen(
        self,
        queue: Name,
        headers: str | None,
        lanes: list[Lane],
        ids: list[Id],
        keys: list[Name | None],
        payloads: list[bytes],
        seconds: float | None,
        names: list[Name],
        window: float,
        scope: Name,
    ) -> Call[None]:
        """Leaves out each whose name was claimed in `scope` in the last `window` seconds."""

    def prune_dedupe(self, limit: int) -> Call[object]:
        """A row for each claim that it deleted."""


class Delayed(Protocol):
    def lock_name(self, slot: Name, queue: Name, name: Prose, id: Id) -> Call[None]:
        """Waits for the name's turn, and changes nothing that `take_name` goes by."""

    def take_name(
        self, slot: Name, queue: Name, name: Prose, id: Id, seconds: float, max_delay: float
    ) -> Call[None]:
        """Gives the name to `id`, and notes when that is due and which message it replaces."""

    def cancel_replaced(self, slot: Name) -> Call[int]:
        """A row if that message was still delayed."""

    def delay_named(
        self,
        slot: Name,
        queue: Name,
        headers: str | None,
        lane: Lane,
        id: Id,
        key: Name | None,
        payload: bytes,
    ) -> Call[None]: ...

    def find_delayed(self, id: Id) -> Call[Whereabouts]: ...

    def find_name(self, id: Id) -> Call[str]:
        """Of a delayed message, if it has one."""

    def free_name(self, slot: Name, id: Id) -> Call[None]:
        """Ends the debounce, unless another message has taken the name."""

    def cancel_delayed(self, id: Id) -> Call[int]:
        """A row if it was still delayed."""

    def prune_names(self, limit: int) -> Call[object]:
        """A row for each that it deleted: those whose messages fell due a minute ago."""


class Reservations(Protocol):
    def confirm(self, id: Id, headers: str) -> Call[int]:
        """Moves the delayed message to its lane. No row if it has fallen due, or gone."""

    def make_due(self, id: Id) -> Call[None]: ...

    def forget_delayed(self, id: Id) -> Call[None]: ...


class OnceKeys(Protocol):
    def claim_once(self, key: Name, fingerprint: bytes) -> Call[int]:
        """A row if the key is new. Waits for a transaction that has claimed it and not ended."""

    def release_once(self, key: Name) -> Call[None]:
        """Takes back this transaction's claim, once the function's writes have been undone."""

    def store_once(
        self, key: Name, fingerprint: bytes, result: bytes, retention: float
    ) -> Call[None]: ...

    def find_once(self, key: Name) -> Call[OnceResult]: ...

    def first_expired_once(self) -> Call[str]: ...

    def prune_once(self, limit: int) -> Call[None]: ...


class Batches(Protocol):
    def lock_batch(self, name: Name) -> Call[BatchProgress]: ...

    def advance_batch(
        self, name: Name, done: int, place: bytes | None, finished: bool
    ) -> Call[None]: ...


class Receipts(Protocol):
    """A capability of each database that is reached over a network, where a reply can be lost."""

    def write_receipt(self, token: Token) -> Call[None]: ...

    def settle_receipt(self, token: Token) -> Call[bool]:
        """Whether it committed. Waits for a COMMIT in progress, and shuts out one on its way."""

    def find_receipt(self, token: Token) -> Call[bool]: ...

    def end_session(self, token: Name) -> Call[None]:
        """Ends the work and the locks of an attempt whose client is gone. Run it on its own."""

    def clock(self) -> Call[float]: ...

    def prune_receipts(self, retention: float, limit: int) -> Call[None]:
        """Both the token's time, which is the client's, and the server's must be old.

        A receipt that is not committed stays for good: it is what keeps a late attempt out.
        """


class CombinedReceipt(Protocol):
    """A capability: the commonest pair as one statement, which saves an ORM a round trip."""

    def enqueue_one_with_receipt(
        self,
        queue: Name,
        headers: str | None,
        lane: Lane,
        id: Id,
        key: Name | None,
        payload: bytes,
        token: Token,
    ) -> Call[None]: ...


class Notifications(Protocol):
    """A capability. Without it, workers find new messages by polling."""

    def wake(self, queue: Name) -> Call[None]: ...

    def wake_all(self, queues: list[Name]) -> Call[None]: ...


outbox = calls_of(Outbox)
delayed = calls_of(Delayed)
reservations = calls_of(Reservations)
once_keys = calls_of(OnceKeys)
batches = calls_of(Batches)
receipts = calls_of(Receipts)
combined_receipt = calls_of(CombinedReceipt)
notifications = calls_of(Notifications)
