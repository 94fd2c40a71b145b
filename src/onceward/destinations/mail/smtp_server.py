"""Reaching an SMTP server: what its URL means, TLS and login."""

from __future__ import annotations

import ipaddress
import smtplib
import socket
import ssl
from dataclasses import dataclass, field
from typing import Literal
from urllib.parse import unquote, urlsplit

from onceward.errors import ConfigurationError, Unavailable

REPLY_TIMEOUT = 60
_URL_FORM = "smtp://[USER:PASSWORD@]HOST[:PORT], with special characters percent-encoded"


@dataclass(frozen=True)
class SmtpServer:
    host: str
    port: int
    tls: Literal["implicit", "starttls", "off"]
    user: str
    password: str = field(repr=False)

    @classmethod
    def from_url(cls, url: str, tls: str | None) -> SmtpServer:
        # No error quotes the URL: in a malformed one, any part may be the password.
        try:
            parts = urlsplit(url)
            host, port = parts.hostname or "", parts.port
            host.encode("idna")
        except ValueError:
            raise ConfigurationError(f"Write the SMTP URL as {_URL_FORM}.") from None
        if not host or parts.path.strip("/") or parts.fragment:
            raise ConfigurationError(f"Write the SMTP URL as {_URL_FORM}.")

        implicit = parts.scheme == "smtps"
        if tls is None:
            tls = "off" if _is_loopback(host) and not implicit else "required"
        if tls not in ("required", "off") or (implicit and tls == "off"):
            raise ConfigurationError(
                "An SMTP URL takes tls=required, or with smtp:// also tls=off."
            )

        user, password = unquote(parts.username or ""), unquote(parts.password or "")
        if bool(user) != bool(password) or not (user + password).isascii():
            raise ConfigurationError("An SMTP login needs both a user and a password, in ASCII.")
        if password and tls == "off" and not _is_loopback(host):
            raise ConfigurationError(
                "tls=off would send the SMTP password in the clear. Remove one or the other."
            )
        if implicit:
            return cls(host, port or smtplib.SMTP_SSL_PORT, "implicit", user, password)
        port = port or smtplib.SMTP_PORT
        return cls(host, port, "off" if tls == "off" else "starttls", user, password)

    def __str__(self) -> str:
        return f"SMTP server {self.host}:{self.port}"

    def connect(self) -> smtplib.SMTP:
        """A connection that is ready for a mail. No mail is to blame for a failure here."""
        try:
            connection = self._dial()
            try:
                self._introduce(connection)
            except BaseException:
                connection.close()
                raise
        except smtplib.SMTPAuthenticationError as error:
            raise Unavailable(
                f"{self} refused the login ({error.smtp_code}). Check the user and password."
            ) from None
        except OSError as error:  # smtplib's and ssl's errors too
            raise Unavailable(f"{self} cannot be used: {error}") from error
        return connection

    def _dial(self) -> smtplib.SMTP:
        our_name = "localhost" if _is_loopback(self.host) else None
        if self.tls == "implicit":
            context = ssl.create_default_context()
            return smtplib.SMTP_SSL(
                self.host, self.port, our_name, timeout=REPLY_TIMEOUT, context=context
            )
        return smtplib.SMTP(self.host, self.port, our_name, timeout=REPLY_TIMEOUT)

    def _introduce(self, connection: smtplib.SMTP) -> None:
        if connection.sock:  # Or the end of a long mail would wait for a delayed ACK.
            connection.sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        connection.ehlo_or_helo_if_needed()
        if self.tls == "starttls":
            if not connection.has_extn("starttls"):
                raise Unavailable(
                    f"{self} does not offer STARTTLS. Use its smtps:// port, "
                    "or add ?tls=off if you trust the network."
                )
            # Without a context of ours, smtplib verifies nothing.
            connection.starttls(context=ssl.create_default_context())
            connection.ehlo_or_helo_if_needed()
        if self.user:
            if not connection.has_extn("auth"):
                raise Unavailable(
                    f"{self} offers no login. Remove the user from the URL, or use ?tls=required."
                )
            connection.login(self.user, self.password)


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
