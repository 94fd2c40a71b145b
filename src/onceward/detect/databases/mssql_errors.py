"""SQL Server and Azure SQL, through mssql-python, pyodbc, pymssql and python-tds."""

import re
from typing import Any, NamedTuple

from onceward.detect.databases.drivers import driver_error, socket_failed_in
from onceward.detect.databases.fault import Fault

_SERVICE_BUSY, _SERVICE_BUSY_WAIT = 40501, 10.0

_CONFLICTS = {
    *(1204, 1205, 1222, 3960),  # out of locks, deadlock, lock time-out, snapshot conflict
    *(41301, 41302, 41305, 41325, 41839),  # memory-optimised tables
}
_UNAVAILABLE = {
    *(_SERVICE_BUSY, 10928, 10929, 49918, 49919, 49920),  # throttled
    *(4060, 4221, 40143, 40197, 40540, 40613, 42108, 42109),  # failing over, or paused
    *(20, 64, 121, 233, 997, 10053, 10054, 10060, 11001),  # connection lost or never made
    596,  # the session was killed
}

# The server has replication errors with these numbers, so FreeTDS's are known by their prefix.
_FREETDS_LOST = r"DB-Lib error message (20004|20006|20009|20017|20047),"
# FreeTDS's 20002 is any failed handshake, a bad certificate included.
_REFUSED_FOR_GOOD = r"(?i)certificate|login failed|DB-Lib error message 20002,"


class _Report(NamedTuple):
    number: int | None
    sqlstate: str | None
    text: str


def mssql_fault(error: BaseException) -> Fault | None:
    report = _read(error)
    if report is None:
        closed = driver_error(error, "pytds", "ClosedConnectionError")
        return Fault.UNAVAILABLE if closed or socket_failed_in(error, "pytds") else None
    if report.sqlstate in ("08007", "40003"):  # The outcome is unknown.
        return None
    if report.number in _CONFLICTS or _is_babelfish_conflict(report):
        return Fault.CONFLICT
    if report.number in _UNAVAILABLE or _link_failed(report):
        return None if re.search(_REFUSED_FOR_GOOD, report.text) else Fault.UNAVAILABLE
    return None


def mssql_wait(error: BaseException) -> float | None:
    """The seconds that Azure SQL asks a throttled client to wait."""
    report = _read(error)
    return _SERVICE_BUSY_WAIT if report and report.number == _SERVICE_BUSY else None


def _is_babelfish_conflict(report: _Report) -> bool:
    # It has one number for every PostgreSQL error that it does not translate.
    return report.number == 33557097 and "]could not serialize access " in report.text


def _link_failed(report: _Report) -> bool:
    match report.sqlstate:
        case "08S01":
            return True
        case "IMC01" | "IMC02" | "IMC03" | "IMC04" | "IMC05" | "IMC06":  # Reconnection failed.
            return True
        case "08001":  # Also given for a malformed connection string.
            return "TCP Provider" in report.text or "handshakes before login" in report.text
        case "HYT00":  # Also given for a statement, which may have run.
            return "Login timeout" in report.text
        case None:
            return report.number in range(20000, 21000) and bool(
                re.search(_FREETDS_LOST, report.text)
            )
    return False


def _read(error: BaseException) -> _Report | None:
    if found := driver_error(error, "mssql_python", "Error"):
        return _Report(found.native_error, found.sqlstate, str(found))
    if found := driver_error(error, "pytds", "DatabaseError"):
        return _Report(found.number, None, found.text)
    if found := driver_error(error, "pymssql", "Error"):
        return _Report(_pymssql_number(found), None, str(found))
    if (found := driver_error(error, "pyodbc", "Error")) and len(found.args) == 2:
        # The number precedes the ODBC function's name. Anything like it before that is user data.
        numbers = re.findall(r"\((-?\d+)\) \(SQL\w+\)", found.args[1])
        return _Report(int(numbers[-1]) if numbers else None, *found.args)
    return None


def _pymssql_number(error: Any) -> int | None:
    # (number, text) comes as it is from a statement, nested from connect(), and as text from
    # commit().
    number = re.match(r"(?:Cannot \w+ transaction: )?\((\d+), ", str(error))
    return int(number[1]) if number else None
