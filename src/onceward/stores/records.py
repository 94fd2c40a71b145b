"""Types that many operations share. A time is in seconds since 1970, by the database's clock."""

from typing import Annotated, NamedTuple

from msgspec import Struct

# The note on each of these tells a dialect which of its own types to send.
Id = Annotated[str, "id"]  # A UUID.
Token = Annotated[str, "token"]  # Names one attempt at a transaction: 32 hexadecimal digits.
Name = Annotated[str, "name"]  # Short text that an index may hold: a queue, a key or an address.
Prose = Annotated[str, "prose"]  # For people to read. What a database cannot hold is escaped.
Lane = Annotated[int, "lane"]
Moment = Annotated[object, "moment"]  # A time as the database returned it, to be passed back.
Address = Annotated[bytes, "address"]  # Where a row lies in its table's file.

# Begins the name under which a message is parked on its own. No key has a control character.
ALONE = "\x7f"


class Place(Struct, gc=False):
    """Finds a message in its lane. The id too, since a restored server draws positions again."""

    lane: Lane
    position: int
    id: Id


class Row(Place, gc=False):
    """A stored message."""

    key: str | None
    payload: bytes
    headers: str | None
    size: int
    # How many workers died while it may have been running.
    crashes: int
    address: Address | None
    # These three belong to a parked message.
    parked_as: Name | None = None
    attempts: int = 0
    failing_for: float = 0.0
    # Not stored: the largest batch to try it in, once a batch with it has failed.
    max_batch: int = 0
    # Not stored: when it was enqueued, on our monotonic clock, if anyone listens for lag.
    enqueued: float | None = None
    # Stored as part of its queue's name.
    priority: int = 0


class Failure(Struct):
    """A failed attempt. With no `delay` there is no next one, and the message is dead."""

    row: Row
    attempts: int
    error: str
    delay: float | None
    # Whether its key goes on without it.
    skipped: bool = False
    # To add to the message's history: a line of JSON with the attempt, its time and its error.
    history: str = ""


class FailedAttempt(Place, gc=False):
    """A `Failure` as it is written."""

    # What the message is, or is about to be, parked as.
    parked_as: Name
    attempts: int
    error: Prose
    # Seconds until the next attempt. With none, the message is dead.
    delay: float | None
    history: str


class Claim(Place):
    """A message that is running on a worker which may no longer own its lane."""

    # What its key is, or would be, parked as.
    name: Name
    # None once that worker has been evicted.
    lease: str | None


class Payload(NamedTuple):
    position: int
    data: bytes


class Age(NamedTuple):
    position: int
    seconds: float


class Member(NamedTuple):
    """A worker that serves a queue."""

    id: str
    expired: bool
    state: int


class RunningCall(NamedTuple):
    queue: str
    # Of its first message.
    id: str
    key: str | None
    seconds: float
    abandoned: bool = False


class OwnedLane(NamedTuple):
    lane: int
    # Whether its last owner died, and so may have left messages half done.
    recovered: bool
    floor: int


class LaneEnd(NamedTuple):
    lane: int
    # Of its newest message, if it has any.
    position: int | None


class DueQueue(NamedTuple):
    queue: str
    paused: bool


class ParkedKey(NamedTuple):
    name: str
    lane: int


class OnceResult(NamedTuple):
    fingerprint: bytes
    # None if the function committed its claim by itself.
    result: bytes | None


class BatchProgress(NamedTuple):
    done: int
    place: bytes | None
    finished: bool


class SampleCount(NamedTuple):
    queue: str
    state: str
    # Only if the key is parked.
    key: str | None
    messages: int
