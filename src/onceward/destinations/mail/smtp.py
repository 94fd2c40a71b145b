"""One mail over SMTP: what each reply means for each recipient, and reuse of connections."""

from __future__ import annotations

import re
import smtplib
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

from onceward.destinations.mail.smtp_server import REPLY_TIMEOUT, SmtpServer
from onceward.errors import Unavailable
from onceward.mail.envelope import Envelope
from onceward.mail.outcomes import Outcome, blames_address, printable_reply, status_in

# RFC 5321 allows ten minutes after the final dot. Giving up sooner sends duplicates.
_ACCEPTANCE_TIMEOUT = 600
_QUIT_TIMEOUT = 1
# A firewall drops idle connections silently, and finding that out costs a whole time-out.
_MAX_IDLE = 30

_GO_AHEAD = 354
_CLOSING = 421
_LOGIN_REQUIRED = 530
_TOO_MANY_RECIPIENTS = 552  # RFC 5321 4.5.3.1.10: as a reply to RCPT, it is temporary
# Some servers give a mailbox's status when they refuse the sender, or when mail comes too fast.
_OTHER_CAUSE = re.compile(rb"sender (address|domain|verif)|at a rate", re.IGNORECASE)


class _Reply(NamedTuple):
    code: int
    text: bytes

    def __str__(self) -> str:
        return f"{self.code} {printable_reply(self.text)}"

    @property
    def accepted(self) -> bool:
        return 200 <= self.code < 300

    @property
    def permanent(self) -> bool:
        return 500 <= self.code < 600

    def as_refusal(self) -> Outcome:
        """Of the whole mail, which an operator may retry once the cause is mended."""
        return Outcome("failed" if self.permanent else "deferred", str(self))


class Smtp:
    def __init__(self, url: str, tls: str | None) -> None:
        self._server = SmtpServer.from_url(url, tls)
        self._idle: deque[tuple[smtplib.SMTP, float]] = deque()  # append and pop are atomic

    @contextmanager
    def open(self) -> Iterator[Callable[[Envelope, list[str]], list[Outcome]]]:
        session = _Session(self._server, self._take_idle())
        try:
            yield session.send
        finally:
            if session.connection.sock:
                self._idle.append((session.connection, time.monotonic()))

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


class _Session:
    def __init__(self, server: SmtpServer, idle: smtplib.SMTP | None) -> None:
        self._server = server
        self._reused = idle is not None
        self.connection = idle or server.connect()

    def send(self, envelope: Envelope, recipients: list[str]) -> list[Outcome]:
        if envelope.smtputf8 and not self.connection.has_extn("smtputf8"):
            reason = f"an address is not ASCII, and {self._server} does not offer SMTPUTF8"
            return [Outcome("failed", reason)] * len(recipients)
        replies = self._address(envelope, recipients)
        sender, *answers = replies[: 1 + len(recipients)]
        if sender.accepted and replies[-1].code == _GO_AHEAD and any(a.accepted for a in answers):
            ending = self._send_content(envelope.content)
        else:
            ending = (replies[-1] if sender.accepted else sender).as_refusal()
            self._reset(replies[-1])
        if not sender.accepted or len(answers) < len(recipients):
            return [ending] * len(recipients)
        # If the server refuses everyone, the fault may be ours, such as a missing right to relay.
        selective = not all(answer.permanent for answer in answers)
        return [ending if a.accepted else _refused_recipient(a, selective) for a in answers]

    def _address(self, envelope: Envelope, recipients: list[str]) -> list[_Reply]:
        """The replies to MAIL, each RCPT and DATA, as far as it made sense to go."""
        replies = self._converse(envelope, recipients)
        if self._reused and (replies[-1].code == _CLOSING or not replies[0].accepted):
            # The server may have left or reached its limit. No content went out: start afresh.
            self.connection.close()
            self.connection, self._reused = self._server.connect(), False
            replies = self._converse(envelope, recipients)
        wants_login = next((r for r in replies if r.code == _LOGIN_REQUIRED), None)
        if wants_login or replies[0].code == _CLOSING:
            self.connection.close()
            raise Unavailable(f"{self._server} takes no mail now: {wants_login or replies[0]}")
        return replies

    def _converse(self, envelope: Envelope, recipients: list[str]) -> list[_Reply]:
        # Not smtplib's mail() and rcpt(): they parse the address again, and can change it.
        connection = self.connection
        options = " SMTPUTF8" if envelope.smtputf8 else ""
        if not envelope.content.isascii() and connection.has_extn("8bitmime"):
            options += " BODY=8BITMIME"
        commands = [f"MAIL FROM:<{envelope.sender}>{options}\r\n"]
        commands += [f"RCPT TO:<{recipient}>\r\n" for recipient in recipients]
        commands.append("DATA\r\n")
        pipelining = connection.has_extn("pipelining")
        replies: list[_Reply] = []
        try:
            if pipelining:
                connection.send("".join(commands).encode())
            for command in commands:
                if not pipelining:
                    if replies and not replies[0].accepted:
                        break
                    connection.send(command.encode())
                replies.append(_Reply(*connection.getreply()))
                if replies[-1].code == _CLOSING:
                    break
        except OSError as error:
            replies.append(_Reply(_CLOSING, f"(no reply) {error}".encode()))
        return replies

    def _send_content(self, content: bytes) -> Outcome:
        connection = self.connection
        stuffed = (b"\r\n" + content).replace(b"\n.", b"\n..")[2:].removesuffix(b"\r\n")
        try:
            _set_timeout(connection, _ACCEPTANCE_TIMEOUT)
            connection.send(stuffed + b"\r\n.\r\n")
        except OSError as error:  # The dot comes last, so it did not go out.
            connection.close()
            return Outcome("deferred", f"the connection broke: {error}")
        try:
            reply = _Reply(*connection.getreply())
        except OSError as error:
            reply = _Reply(-1, str(error).encode())
        if reply.accepted:
            _set_timeout(connection, REPLY_TIMEOUT)
            return Outcome("accepted", str(reply), settled=True)
        connection.close()
        if 400 <= reply.code < 600:
            return reply.as_refusal()
        return Outcome("unknown", f"no reply to the final dot: {printable_reply(reply.text)}")

    def _reset(self, last: _Reply) -> None:
        with suppress(OSError):
            if last.code not in (_GO_AHEAD, _CLOSING) and self.connection.rset()[0] == 250:
                return
        self.connection.close()


def _refused_recipient(reply: _Reply, selective: bool) -> Outcome:
    status = status_in(str(reply))
    if not reply.permanent or (reply.code == _TOO_MANY_RECIPIENTS and status in (None, "5.5.3")):
        return Outcome("deferred", str(reply))
    blamed = blames_address(status) and not _OTHER_CAUSE.search(reply.text)
    return Outcome("failed", str(reply), settled=blamed or selective, blames_address=blamed)


def _set_timeout(connection: smtplib.SMTP, seconds: float) -> None:
    if connection.sock:
        connection.sock.settimeout(seconds)
