"""`join`: picks the sync or async form by the kind of connection."""

from typing import Any, Protocol, overload

from onceward.stores.guests import check_joinable, is_async_connection
from onceward.transactions._async.joined import AsyncJoined
from onceward.transactions._sync.joined import Joined


class _Awaited(Protocol):
    async def close(self) -> Any: ...


@overload
def join(connection: _Awaited, /) -> AsyncJoined: ...  # type: ignore[overload-overlap]
@overload
def join(connection: object, /) -> Joined: ...
def join(connection: object, /) -> Joined | AsyncJoined:
    """Enqueue in the application's own transaction: together with it, but with no replay."""
    check_joinable(connection)
    return AsyncJoined(connection) if is_async_connection(connection) else Joined(connection)
