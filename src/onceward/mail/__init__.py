"""Mail that is stored with a transaction, and sent only if it commits."""

from __future__ import annotations

from email.message import EmailMessage
from typing import Any, Protocol, TypeVar

import msgspec

from onceward.mail.envelope import seal

__all__ = ["send"]

Enqueued_co = TypeVar("Enqueued_co", covariant=True)


class _Outbox(Protocol[Enqueued_co]):
    def enqueue(self, queue: str, payload: Any, *, key: str | None = None) -> Enqueued_co: ...


def send(
    tx: _Outbox[Enqueued_co],
    email_message: EmailMessage,
    *,
    queue: str = "mail",
    key: str | None = None,
) -> Enqueued_co:
    """Enqueue a mail in `tx` and return the message's id. Mails with one `key` keep their order.

    Date and Message-ID are fixed now, so every attempt sends the same bytes. `email_message` is
    not changed. Raises `InvalidMessage` for a mail that could not be sent as written.
    """
    payload = msgspec.to_builtins(seal(email_message), builtin_types=[bytes])
    return tx.enqueue(queue, payload, key=key)
