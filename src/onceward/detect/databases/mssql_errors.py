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
    *(_SERVICE_BUSY, 10928, 10929, 10936, 49918, 49919, 49920),  # throttled
    *(4060, 4221, 40143, 40197, 40540, 40613, 42108, 42109),  # failing over, or paused
    *(615, 921, 926, 952, 18401),  # the database is offline, recovering or being upgraded
    *(976, 983, 3906, 3948),  # an availability replica that has changed its role
    596,  # the session was killed
}
# A connection was lost or never made. A bad certificate can end in these too.
_TRANSPORT = {20, 64, 121, 233, 997, 10053, 10054, 10060, 11001}

# The server has replication errors with these numbers, so FreeTDS's are known by their prefix.
# 20002 is any failed handshake: it follows the server's refusal, if there was one.
_FREETDS_LOST = r"DB-Lib error message (20002|20004|20006|20009|20017|20047),"
_BAD_CERTIFICATE = r"(?i)SSL Provider.*certificate|certificate (verify|chain|verification)"
_LOGIN_FAILED = 18456


class _Report(NamedTuple):
    """One diagnostic. An error can have several."""

    number: int | None
    sqlstate: str | None
    text: str


def mssql_fault(error: BaseException) -> Fault | None:
    reports = _read(error)
    if not reports:
        closed = driver_error(error, "pytds", "ClosedConnectionError")
        return Fault.UNAVAILABLE if closed or socket_failed_in(error, "pytds") else None
    if any(report.sqlstate in ("08007", "40003") for report in reports):  # An unknown outcome.
        return None
    numbers = {report.number for report in reports}
    if numbers & _UNAVAILABLE:
        return Fault.UNAVAILABLE
    if numbers & _CONFLICTS or any(map(_is_babelfish_conflict, reports)):
        return Fault.CONFLICT
    if _LOGIN_FAILED in numbers or any(re.search(_BAD_CERTIFICATE, r.text) for r in reports):
        return None
    return Fault.UNAVAILABLE if numbers & _TRANSPORT or any(map(_link_failed, reports)) else None


def mssql_numbers(error: BaseException) -> set[int | None]:
    """The server's number for each diagnostic in the error."""
    return {report.number for report in _read(error)}


def mssql_wait(error: BaseException) -> float | None:
    """The seconds that Azure SQL asks a throttled client to wait."""
    return _SERVICE_BUSY_WAIT if _SERVICE_BUSY in mssql_numbers(error) else None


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
        case "HY000":  # The driver's own word for a killed session, ahead of the server's 596.
            return not report.number and "may have been terminated by the server" in report.text
        case None:
            return report.number in range(20000, 21000) and bool(
                re.search(_FREETDS_LOST, report.text)
            )
    return False


def _read(error: BaseException) -> list[_Report]:
    if found := driver_error(error, "mssql_python", "Error"):
        return [_Report(found.native_error, found.sqlstate, str(found))]
    if found := driver_error(error, "pytds", "DatabaseError"):
        return _with_unopened_database(_Report(found.number, None, str(found)))
    if found := driver_error(error, "pymssql", "Error"):
        return _with_unopened_database(_Report(_pymssql_number(found), None, str(found)))
    if (found := driver_error(error, "pyodbc", "Error")) and len(found.args) == 2:
        return _pyodbc_reports(*found.args)
    return []


def _with_unopened_database(report: _Report) -> list[_Report]:
    """These drivers keep only the last number, which after 4060 is that of a wrong password."""
    if report.number == _LOGIN_FAILED and "Cannot open database" in report.text:
        return [report, report._replace(number=4060)]
    return [report]


def _pyodbc_reports(sqlstate: str, text: str) -> list[_Report]:
    """It writes `[state] text (number) (SQLFunction)`, then `; [state] text (number)` for more."""
    # Anything like that before the function's name is the user's data.
    first = re.match(r"(.*) \((-?\d+)\) \(SQL\w+\)(.*)", text, re.S)
    if first is None:
        return [_Report(None, sqlstate, text)]
    rest = re.findall(r"; \[(\w{5})\] (.*?) \((-?\d+)\)(?=; \[\w{5}\] |\Z)", first[3], re.S)
    return [
        _Report(int(first[2]), sqlstate, first[1]),
        *(_Report(int(number), state, words) for state, words, number in rest),
    ]


def _pymssql_number(error: Any) -> int | None:
    # (number, text) comes as it is from a statement, nested from connect(), and as text from
    # commit().
    number = re.match(r"(?:Cannot \w+ transaction: )?\((\d+), ", str(error))
    return int(number[1]) if number else None
