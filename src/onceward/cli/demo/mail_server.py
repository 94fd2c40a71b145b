"""A real SMTP server on loopback that misbehaves on request."""

from __future__ import annotations

import asyncio
import socket
from email import message_from_bytes
from queue import SimpleQueue
from typing import Any, NamedTuple, Self

from aiosmtpd.controller import Controller


class Received(NamedTuple):
    order: int
    recipient: str


class MailServer:
    def __init__(self) -> None:
        self.received: list[Received] = []
        self.news: SimpleQueue[tuple[str, str]] = SimpleQueue()
        self.defer_once: set[str] = set()
        self.hold_once: set[str] = set()
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        self.url = f"smtp://127.0.0.1:{port}"
        self._controller = Controller(self, "127.0.0.1", port, server_hostname="localhost")

    def __enter__(self) -> Self:
        self._controller.start()
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._controller.stop()

    async def handle_RCPT(
        self, server: object, session: object, envelope: Any, address: str, options: object
    ) -> str:
        if address in self.defer_once:
            self.defer_once.remove(address)
            self.news.put(("fault", f"the mail server tells {address}: 451 try again later"))
            return "451 4.7.1 Try again later"
        if address in self.hold_once:
            self.hold_once.remove(address)
            await asyncio.Event().wait()  # cancelled when the sender's connection ends
        envelope.rcpt_tos.append(address)
        return "250 OK"

    async def handle_DATA(self, server: object, session: object, envelope: Any) -> str:
        order = int(message_from_bytes(envelope.content)["X-Order"])
        for recipient in envelope.rcpt_tos:
            self.news.put(("mail", f"order {order} confirmed to {recipient}"))
            self.received.append(Received(order, recipient))
        return "250 OK"
