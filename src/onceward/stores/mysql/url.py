"""Reads a MySQL URL."""

import re
import ssl
from functools import cache
from typing import NamedTuple
from urllib.parse import parse_qsl, unquote, unquote_to_bytes, urlsplit

from onceward.errors import ConfigurationError
from onceward.runtime.tls import system_authorities
from onceward.stores.base import REPLY_TIMEOUT
from onceward.stores.urls import FOR_OTHER_CLIENTS, refused_option

_OPTIONS = ("connect_timeout", "ssl_ca", "ssl_cert", "ssl_key", "ssl_mode", "unix_socket")
_FORM = f"Write mysql://user:password@host:3306/name, with options among {', '.join(_OPTIONS)}."
# Text travels as utf8mb4, which holds every charset, and no time is converted.
_IGNORED = {*FOR_OTHER_CLIENTS, "charset", "characterencoding", "useunicode", "servertimezone"}
_ALIASES = {"sslmode": "ssl_mode", "sslca": "ssl_ca", "socket": "unix_socket"}
# Other clients' ways to give the mode. A URL's own ssl_mode wins over them.
_MODES = {
    r"(ssl|tls)=(true|1)|sslaccept=strict|ssl_verify_identity=true"
    r'|ssl=\{"?rejectunauthorized"?:true\}': "verify_identity",
    r"(ssl_verify_cert|verifyservercertificate)=true": "verify_ca",
    r"(usessl|requiressl)=true|ssl=required?|tls=skip-verify|sslaccept=accept_invalid_certs"
    r'|ssl=\{"?rejectunauthorized"?:false\}|verifyservercertificate=false': "required",
    r"tls=preferred|requiressl=false": "preferred",
    r"(ssl|tls|usessl)=(false|0)|ssl_disabled=true": "disabled",
}
_LIBPQ_MODES = {
    "disable": "disabled",
    "prefer": "preferred",
    "require": "required",
    "verify_full": "verify_identity",
}


class Address(NamedTuple):
    host: str
    port: int
    unix_socket: str | None
    timeout: float
    # For `pymysql.Connection`.
    login: dict[str, object]
    # Likewise. None if the URL is silent on TLS.
    tls: dict[str, object] | None


def parse(location: str) -> Address:
    try:
        url = urlsplit(f"mysql://{location}")
        port = 3306 if url.port is None else url.port
        # A later @ ends a password, part of which a connection error would print as the host.
        valid = port and url.path[1:] and "@" not in url.path and "#" not in location
        options = _read_options(url.query) if valid else {}
        timeout = float(options.get("connect_timeout", REPLY_TIMEOUT))
        valid = valid and 0 < timeout < 86400
    except ConfigurationError:
        raise
    except ValueError:
        valid = False
    if not valid:
        raise ConfigurationError(
            f"The MySQL URL is not valid. {_FORM} Percent-encode any @ / ? # or % in the password."
        )
    login: dict[str, object] = {
        "user": unquote(url.username or ""),
        "password": unquote_to_bytes(url.password or ""),
        "database": unquote(url.path[1:]),
    }
    host = url.hostname or "localhost"
    names_tls = any(name.startswith("ssl_") for name in options)
    tls = tls_options(options) if names_tls else None
    return Address(host, port, options.get("unix_socket"), timeout, login, tls)


@cache
def verified() -> ssl.SSLContext:
    return _context({}, "verify_identity")


@cache
def unverified() -> ssl.SSLContext:
    return _context({}, "required")


def _read_options(query: str) -> dict[str, str]:
    options, modes = {}, set()
    for given, value in parse_qsl(query, keep_blank_values=True, strict_parsing=True):
        name = given.lower().replace("-", "_")
        name = _ALIASES.get(name, name)
        spelt = {
            mode for form, mode in _MODES.items() if re.fullmatch(form, f"{name}={value}", re.I)
        }
        modes |= spelt
        if name in _OPTIONS:
            options[name] = value
        elif "@" in value or not (spelt or name in _IGNORED):
            raise refused_option("MySQL", given, query, _FORM)
    if modes:
        options.setdefault("ssl_mode", next(mode for mode in _MODES.values() if mode in modes))
    return options


def tls_options(options: dict[str, str]) -> dict[str, object]:
    files = options.keys() & {"ssl_ca", "ssl_cert", "ssl_key"}
    mode = options.get("ssl_mode", "verify_identity").lower().replace("-", "_")
    mode = _LIBPQ_MODES.get(mode, mode)
    if mode in ("disabled", "preferred") and not files:
        return {"ssl_disabled": mode == "disabled"}
    if mode not in ("required", "verify_ca", "verify_identity"):
        raise ConfigurationError(
            "ssl_mode is verify_identity, verify_ca or required; or, with no certificate files, "
            "preferred or disabled."
        )
    try:
        # An authority is named to be used, whatever a host's URL said before it was added.
        named = mode == "required" and "ssl_ca" in files
        return {"ssl": _context(options, "verify_ca" if named else mode)}
    except OSError as error:
        raise ConfigurationError(
            f"Cannot load {' or '.join(sorted(files))}: {error}. Check the paths in the URL."
        ) from None


def _context(files: dict[str, str], mode: str) -> ssl.SSLContext:
    # Not the default context, whose strict checks in Python 3.13 fail MySQL's own certificates.
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = mode == "verify_identity"
    if mode == "required":
        context.verify_mode = ssl.CERT_NONE
    elif "ssl_ca" in files:
        context.load_verify_locations(files["ssl_ca"])
    else:
        context.load_default_certs()
        if not context.get_ca_certs() and (bundle := system_authorities()):
            context.load_verify_locations(bundle)  # This Python's OpenSSL looks elsewhere.
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    if files.keys() & {"ssl_cert", "ssl_key"}:
        context.load_cert_chain(files.get("ssl_cert", ""), files.get("ssl_key"))
    return context
