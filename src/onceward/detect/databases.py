"""Which database errors pass by themselves, and what they say about the connection."""

from __future__ import annotations

import enum
import re
import sys
from typing import Any

from onceward.errors import NeverRetried
from onceward.retrying.detector import Detector, causes


class Fault(enum.Enum):
    CONFLICT = "conflict"
    """Another transaction was in the way. Roll back; the connection is still good."""

    UNAVAILABLE = "unavailable"
    """The server is gone, full or demoted. Discard the connection."""


_POSTGRESQL = {
    "40001": Fault.CONFLICT,  # serialization_failure
    "40P01": Fault.CONFLICT,  # deadlock_detected
    "55P03": Fault.CONFLICT,  # lock_not_available
    "08000": Fault.UNAVAILABLE,  # connection_exception
    "08001": Fault.UNAVAILABLE,  # sqlclient_unable_to_establish_sqlconnection
    "08003": Fault.UNAVAILABLE,  # connection_does_not_exist
    "08004": Fault.UNAVAILABLE,  # sqlserver_rejected_establishment_of_sqlconnection
    "08006": Fault.UNAVAILABLE,  # connection_failure
    "25006": Fault.UNAVAILABLE,  # read_only_sql_transaction: a demoted primary
    "25P03": Fault.UNAVAILABLE,  # idle_in_transaction_session_timeout
    "25P04": Fault.UNAVAILABLE,  # transaction_timeout
    "53300": Fault.UNAVAILABLE,  # too_many_connections
    "57P01": Fault.UNAVAILABLE,  # admin_shutdown
    "57P02": Fault.UNAVAILABLE,  # crash_shutdown
    "57P03": Fault.UNAVAILABLE,  # cannot_connect_now
    "57P05": Fault.UNAVAILABLE,  # idle_session_timeout
}
_PROTOCOL_VIOLATION = "08P01"

# libpq gives no SQLSTATE while connecting, so here alone the text decides. Text that is not
# recognised is not retried: a wrong password, repeated, can lock an account.
_WHILE_CONNECTING = r"^connection (failed|is bad|timeout)|^failed to resolve|connection to server "
_REFUSED_FOR_GOOD = (
    r"authentication failed|no password supplied|does not exist|pg_hba\.conf|certificate"
    r"|not permitted to log in|permission denied"
)
_REFUSED_FOR_NOW = (
    r"connection refused|is the server running|connection reset|broken pipe|eof detected"
    r"|unexpected eof|closed the connection|timeout expired|timed out|failed to resolve"
    r"|could not (send|receive)|error response during ssl exchange|the database system is"
    r"|terminating connection|too many (clients|connections)|connection slots"
    r"|no more connections|session is read-only|hot standby mode"
)

_SQLITE_BUSY, _SQLITE_PROTOCOL, _SQLITE_LOCKED_SHAREDCACHE = 5, 15, 262


def postgresql_fault(error: BaseException) -> Fault | None:
    """Classify a psycopg error, bare or wrapped. None: another attempt would not help."""
    found = _driver_error(error, "psycopg")
    if found is None:
        return None
    if found.sqlstate == _PROTOCOL_VIOLATION:
        # As FATAL it is PgBouncer's word for a lost server; as ERROR, a malformed request.
        return Fault.UNAVAILABLE if found.diag.severity == "FATAL" else None
    if found.sqlstate:
        return _POSTGRESQL.get(found.sqlstate)
    errors = sys.modules["psycopg"].errors
    if not isinstance(found, errors.OperationalError) or isinstance(found, errors.PipelineAborted):
        return None
    # Quoted names are the user's, and must not be read as the server's words.
    text = re.sub(r'"[^"]*"', "", str(found)).lower()
    if re.search(_WHILE_CONNECTING, text) and (
        re.search(_REFUSED_FOR_GOOD, text) or not re.search(_REFUSED_FOR_NOW, text)
    ):
        return None
    return Fault.UNAVAILABLE


def sqlite_fault(error: BaseException) -> Fault | None:
    """Classify an sqlite3 error, bare or wrapped. None: another attempt would not help."""
    code = getattr(_driver_error(error, "sqlite3"), "sqlite_errorcode", 0)
    # Plain SQLITE_LOCKED is left out: that is a connection in its own way.
    if code & 0xFF in (_SQLITE_BUSY, _SQLITE_PROTOCOL) or code == _SQLITE_LOCKED_SHAREDCACHE:
        return Fault.CONFLICT
    return None


def _driver_error(error: BaseException, driver: str) -> Any:
    # A driver that nobody imported has raised nothing.
    base = getattr(sys.modules.get(driver), "Error", ())
    for link in causes(error):
        if isinstance(link, NeverRetried):
            break
        if isinstance(link, base):
            return link
    return None


postgresql = Detector(postgresql_fault)
sqlite = Detector(sqlite_fault)
