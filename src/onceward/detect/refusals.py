"""Wrong passwords and bad certificates.

Every service detector knows those of every service. Otherwise, in `network | redis`, one side
could retry what the other declined.
"""

from __future__ import annotations

from onceward.detect.chain import is_a, links
from onceward.detect.responses import status_in

_ACCESS_DENIED = (401, 403, 407)
_REFUSALS = {
    "aiohttp": ("ServerFingerprintMismatch",),
    "azure.core.exceptions": ("ClientAuthenticationError",),
    "azure.servicebus._pyamqp.error": ("AuthenticationException",),
    "azure.servicebus.exceptions": (
        "ServiceBusAuthenticationError",
        "ServiceBusAuthorizationError",
    ),
    "redis.exceptions": ("AuthenticationError", "AuthorizationError", "ExternalAuthProviderError"),
    "smtplib": ("SMTPAuthenticationError",),
    "urllib3.util.ssl_match_hostname": ("CertificateError",),
}
TLS_INTERRUPTED = ("SSLEOFError", "SSLSyscallError", "SSLZeroReturnError")
_TLS_WAITING = ("SSLWantReadError", "SSLWantWriteError")  # the context of many an async time-out


def is_refusal(error: BaseException) -> bool:
    # A status is not sought among the suspects: renewing a token while handling a 401 is normal.
    return status_in(error) in _ACCESS_DENIED or any(
        _tls_refused(link) or any(is_a(link, module, *names) for module, names in _REFUSALS.items())
        for link in links(error, suspects=True)
    )


def _tls_refused(error: BaseException) -> bool:
    if is_a(error, "aiohttp", "ClientConnectorSSLError"):
        return False  # aiohttp's one wrapper for all of them: what it wraps decides
    return is_a(error, "ssl", "SSLError") and not is_a(
        error, "ssl", *TLS_INTERRUPTED, *_TLS_WAITING
    )
