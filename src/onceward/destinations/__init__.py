"""Places that a relay can deliver to, one module each, chosen by URL scheme."""

from __future__ import annotations

from pkgutil import resolve_name
from typing import TYPE_CHECKING, Protocol

from onceward.errors import ConfigurationError

if TYPE_CHECKING:
    from onceward.message import Message
    from onceward.stores.base import Store

__all__ = ["Destination", "open_destination"]

_OPENERS = {
    "smtp": "onceward.destinations.mail:MailDestination",
    "smtps": "onceward.destinations.mail:MailDestination",
    "sendmail": "onceward.destinations.mail:MailDestination",
}


class Destination(Protocol):
    def deliver(self, message: Message) -> None:
        """Return once the far side has accepted `message`. Called from several threads at once.

        Raise `Unavailable` if the far side is down, `Reject` if it will never take this message,
        and anything else to have the message retried.
        """

    def close(self) -> None:
        """Release connections. Called when no delivery is running."""


def open_destination(url: str, store: Store) -> Destination:
    """Check `url` and return its destination, which connects on first use.

    `store` is where the destination may keep records of its own.
    """
    scheme = url.partition("://")[0].lower()
    if scheme not in _OPENERS:
        known = " or ".join(f"{name}://" for name in _OPENERS)
        raise ConfigurationError(f"A destination URL must start with {known}.")
    destination: Destination = resolve_name(_OPENERS[scheme])(url, store)
    return destination
