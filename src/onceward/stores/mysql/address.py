"""Reads a MySQL URL."""

import ssl
from typing import NamedTuple
from urllib.parse import parse_qsl, unquote, unquote_to_bytes, urlsplit

from onceward.errors import ConfigurationError
from onceward.stores.base import REPLY_TIMEOUT

_OPTIONS = ("connect_timeout", "ssl_ca", "ssl_cert", "ssl_key", "ssl_mode", "unix_socket")


class Address(NamedTuple):
    host: str
    port: int
    unix_socket: str | None
    timeout: float
    # For `pymysql.Connection`.
    login: dict[str, object]


def parse(location: str) -> Address:
    try:
        url = urlsplit(f"mysql://{location}")
        port = 3306 if url.port is None else url.port
        options = dict(parse_qsl(url.query, keep_blank_values=True, strict_parsing=True))
        timeout = float(options.get("connect_timeout", REPLY_TIMEOUT))
        # A later @ ends a password, part of which a connection error would print as the host.
        valid = port and url.path[1:] and "@" not in url.path and "#" not in location
        valid = valid and 0 < timeout < 86400 and options.keys() <= set(_OPTIONS)
    except ValueError:
        valid = False
    if not valid:
        raise ConfigurationError(
            "The MySQL URL is not valid. Write mysql://user:password@host:3306/name, and "
            f"percent-encode any @ / ? # or % in the password. Options: {', '.join(_OPTIONS)}."
        )
    login = {
        "user": unquote(url.username or ""),
        "password": unquote_to_bytes(url.password or ""),
        "database": unquote(url.path[1:]),
    }
    host = url.hostname or "localhost"
    return Address(host, port, options.get("unix_socket"), timeout, login | _tls(options))


def _tls(options: dict[str, str]) -> dict[str, object]:
    files = options.keys() & {"ssl_ca", "ssl_cert", "ssl_key"}
    mode = options.get("ssl_mode", "verify_identity" if files else "preferred").lower()
    if mode in ("disabled", "preferred") and not files:
        return {"ssl_disabled": mode == "disabled"}
    if mode not in ("verify_ca", "verify_identity"):
        raise ConfigurationError(
            "ssl_mode is verify_identity or verify_ca; or, with no certificate files, "
            "preferred or disabled."
        )
    try:
        context = ssl.create_default_context(cafile=options.get("ssl_ca"))
        if files - {"ssl_ca"}:
            context.load_cert_chain(options.get("ssl_cert", ""), options.get("ssl_key"))
    except OSError as error:
        raise ConfigurationError(
            f"Cannot load {' or '.join(sorted(files))}: {error}. Check the paths in the URL."
        ) from None
    context.check_hostname = mode == "verify_identity"
    # The certificates that MySQL makes for itself fail the strict checks of Python 3.13.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    return {"ssl": context}
