"""Turns an mssql:// URL into the driver's connection string."""

from urllib.parse import parse_qsl, unquote, urlsplit

from onceward.errors import ConfigurationError

_OPTIONS = (
    "ApplicationIntent",
    "Authentication",
    "ConnectRetryCount",
    "ConnectRetryInterval",
    "Encrypt",
    "HostnameInCertificate",
    "IpAddressPreference",
    "KeepAlive",
    "KeepAliveInterval",
    "MultiSubnetFailover",
    "PacketSize",
    "ServerCertificate",
    "ServerSPN",
    "TrustServerCertificate",
    "Trusted_Connection",
)
_SPELLINGS = {name.lower(): name for name in _OPTIONS}
# The pool replaces a dead connection at once, where the driver would wait between its attempts.
_DEFAULTS = {"Encrypt": "yes", "ConnectRetryCount": "0"}
# No error quotes the URL: with one stray character, any part of it may be part of the password.
_INVALID = (
    "The SQL Server URL is not valid. Write mssql://user:password@host:1433/name, "
    "and percent-encode any @ / ? # or % in the password."
)


def connection_string(location: str) -> str:
    try:
        url = urlsplit(f"mssql://{location}")
        port = url.port
        options = parse_qsl(url.query, keep_blank_values=True, strict_parsing=True)
    except ValueError:
        raise ConfigurationError(_INVALID) from None
    database = url.path[1:]
    stray = url.fragment or "@" in url.path + url.query or "\0" in unquote(location)
    if not url.hostname or not database or port == 0 or stray:
        raise ConfigurationError(_INVALID)
    settings = _DEFAULTS | {
        "Server": unquote(url.hostname) + (f",{port}" if port else ""),
        "Database": unquote(database),
        "UID": unquote(url.username or ""),
        "PWD": unquote(url.password or ""),
    }
    for name, value in options:
        if name.lower() not in _SPELLINGS or not value:
            raise ConfigurationError(
                "The SQL Server URL has an option that is unknown or empty. "
                f"It takes {', '.join(_OPTIONS)}."
            )
        settings[_SPELLINGS[name.lower()]] = value
    return ";".join(
        f"{name}={{{value.replace('}', '}}')}}}" for name, value in settings.items() if value
    )
