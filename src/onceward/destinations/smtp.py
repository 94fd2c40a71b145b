"""Delivery over SMTP: what each reply means for the mail, and reuse of connections."""

from __future__ import annotations

import smtplib
import time
from collections import deque
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

import msgspec

from onceward.destinations.smtp_server import REPLY_TIMEOUT, SmtpServer
from onceward.errors import Reject, Unavailable
from onceward.mail.envelope import Envelope

if TYPE_CHECKING:
    from onceward.message import Message

# RFC 5321 allows ten minutes after the final dot. Giving up sooner sends duplicates.
_ACCEPTANCE_TIMEOUT = 600
_QUIT_TIMEOUT = 1
# A firewall drops idle connections silently, and finding that out costs a whole time-out.
_MAX_IDLE = 30

_CLOSING = 421
_LOGIN_REQUIRED = 530
_TOO_MANY_RECIPIENTS = 552  # RFC 5321 4.5.3.1.10: as a reply to RCPT, it is temporary


class Deferred(Exception):
    """The server cannot take the mail now. Nobody got it."""


class _Reply(NamedTuple):
    code: int
    text: bytes | str

    def __str__(self) -> str:
        text = self.text if isinstance(self.text, str) else self.text.decode(errors="replace")
        return " ".join([str(self.code), *text.split()])

    @property
    def accepted(self) -> bool:
        return 200 <= self.code < 300

    @property
    def permanent(self) -> bool:
        return 500 <= self.code < 600


class SmtpDestination:
    def __init__(self, url: str) -> None:
        self._server = SmtpServer.from_url(url)
        self._idle: deque[tuple[smtplib.SMTP, float]] = deque()  # append and pop are atomic

    def deliver(self, message: Message) -> None:
        envelope = _envelope_of(message)
        connection, refused = self._address(envelope)
        try:
            self._send_content(connection, envelope)
        except BaseException:
            connection.close()
            raise
        self._idle.append((connection, time.monotonic()))
        if refused:
            raise Reject(f"Sent to the other recipients, but not to {'; '.join(refused)}")

    def close(self) -> None:
        while connection := self._take_idle():
            # Its mails are accepted already, so a failed QUIT means nothing.
            with suppress(OSError):
                _set_timeout(connection, _QUIT_TIMEOUT)
                connection.quit()
            connection.close()

    def _take_idle(self) -> smtplib.SMTP | None:
        while True:
            try:
                connection, since = self._idle.pop()
            except IndexError:
                return None
            if time.monotonic() - since < _MAX_IDLE:
                return connection
            connection.close()

    def _address(self, envelope: Envelope) -> tuple[smtplib.SMTP, list[str]]:
        """A connection that waits for the content, and the recipients that it refused for good."""
        if reused := self._take_idle():
            # The server may have left or reached its limit. No content went out: start afresh.
            with suppress(OSError, Unavailable):
                return reused, self._send_envelope(reused, envelope, reused=True)
        fresh = self._server.connect()
        return fresh, self._send_envelope(fresh, envelope, reused=False)

    def _send_envelope(
        self, connection: smtplib.SMTP, envelope: Envelope, *, reused: bool
    ) -> list[str]:
        try:
            self._send_sender(connection, envelope, reused=reused)
            return self._send_recipients(connection, envelope)
        except BaseException:
            connection.close()
            raise

    def _send_sender(self, connection: smtplib.SMTP, envelope: Envelope, *, reused: bool) -> None:
        if envelope.smtputf8 and not connection.has_extn("smtputf8"):
            raise Reject(f"An address is not ASCII, and {self._server} does not offer SMTPUTF8.")
        connection.command_encoding = "utf-8"
        options = " SMTPUTF8" if envelope.smtputf8 else ""
        if not envelope.content.isascii() and connection.has_extn("8bitmime"):
            options += " BODY=8BITMIME"
        try:
            reply = self._ask(connection, f"MAIL FROM:<{envelope.sender}>{options}")
        except OSError as error:
            raise Unavailable(f"{self._server} cannot be used: {error}") from error
        if reply.accepted:
            return
        if reused or reply.code == _CLOSING:
            raise Unavailable(f"{self._server} takes no mail now: {reply}")
        raise _failure(f"Sender {envelope.sender}", reply)

    def _send_recipients(self, connection: smtplib.SMTP, envelope: Envelope) -> list[str]:
        refused = []
        for recipient in envelope.recipients:
            reply = self._ask(connection, f"RCPT TO:<{recipient}>")
            if reply.code == _CLOSING:
                raise smtplib.SMTPServerDisconnected(f"{self._server} hung up: {reply}")
            if reply.permanent and reply.code != _TOO_MANY_RECIPIENTS:
                refused.append(f"{recipient}: {reply}")
            elif not reply.accepted:
                # A retry goes to every recipient, so none may get the mail now.
                raise Deferred(f"Recipient {recipient}: {reply}")
        if len(refused) == len(envelope.recipients):
            raise Reject(f"Every recipient was refused: {'; '.join(refused)}")
        return refused

    def _send_content(self, connection: smtplib.SMTP, envelope: Envelope) -> None:
        _set_timeout(connection, _ACCEPTANCE_TIMEOUT)
        try:
            reply = _Reply(*connection.data(envelope.content))
        except smtplib.SMTPDataError as error:
            reply = _Reply(error.smtp_code, error.smtp_error)
            raise _failure("DATA", reply) from None
        if not reply.accepted:
            raise _failure("Content", reply)
        _set_timeout(connection, REPLY_TIMEOUT)

    def _ask(self, connection: smtplib.SMTP, command: str) -> _Reply:
        # Not smtplib's mail() and rcpt(): they parse the address again, and can change it.
        reply = _Reply(*connection.docmd(command))
        if reply.code == _LOGIN_REQUIRED:
            raise Unavailable(f"{self._server} wants a login or TLS: {reply}")
        return reply


def _envelope_of(message: Message) -> Envelope:
    try:
        return msgspec.convert(message.payload, Envelope, builtin_types=[bytes])
    except msgspec.ValidationError as error:
        raise Reject(f"The payload is not a mail from mail.send(): {error}") from None


def _failure(subject: str, reply: _Reply) -> Exception:
    return (Reject if reply.permanent else Deferred)(f"{subject}: {reply}")


def _set_timeout(connection: smtplib.SMTP, seconds: float) -> None:
    if connection.sock:
        connection.sock.settimeout(seconds)
