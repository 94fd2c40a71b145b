"""MySQL and MariaDB, through PyMySQL, aiomysql, asyncmy, mysqlclient and mysql-connector."""

import re
from typing import Any

from onceward.detect.databases.drivers import driver_error
from onceward.detect.databases.fault import Fault

# 1180 (error during COMMIT) is left out: the commit may have happened.
_NUMBERS = {
    1020: Fault.CONFLICT,  # record changed since this snapshot read it
    1205: Fault.CONFLICT,  # lock wait time-out; undoes only the statement
    1213: Fault.CONFLICT,  # deadlock
    3101: Fault.CONFLICT,  # group replication rolled the transaction back
    3572: Fault.CONFLICT,  # NOWAIT
    1040: Fault.UNAVAILABLE,  # too many connections
    1047: Fault.UNAVAILABLE,  # Galera node not ready
    1053: Fault.UNAVAILABLE,  # shutting down
    1203: Fault.UNAVAILABLE,  # too many connections for this user
    1792: Fault.UNAVAILABLE,  # read-only transaction: a demoted primary
    1836: Fault.UNAVAILABLE,  # read-only mode
    1927: Fault.UNAVAILABLE,  # connection killed
    2002: Fault.UNAVAILABLE,  # cannot connect
    2003: Fault.UNAVAILABLE,  # cannot connect to host
    2005: Fault.UNAVAILABLE,  # unknown host
    2006: Fault.UNAVAILABLE,  # server has gone away
    2013: Fault.UNAVAILABLE,  # connection lost
    2055: Fault.UNAVAILABLE,  # connection lost, with the system's error
    4031: Fault.UNAVAILABLE,  # disconnected while idle
}
_FORBIDDEN_BY_OPTION = 1290
_CLIENT_ERRORS = range(2000, 3000)


def mysql_error(error: BaseException) -> tuple[Any, Any]:
    """The driver's error in the chain and its number, or twice None."""
    if found := driver_error(error, "mysql.connector", "Error"):
        return found, found.errno
    for module in ("pymysql", "MySQLdb", "asyncmy.errors"):  # aiomysql raises PyMySQL's.
        if found := driver_error(error, module, "Error"):
            return found, next(iter(found.args), None)
    return None, None


def mysql_fault(error: BaseException) -> Fault | None:
    found, number = mysql_error(error)
    if number == _FORBIDDEN_BY_OPTION:
        # One number serves every option, --secure-file-priv as well as --read-only.
        return Fault.UNAVAILABLE if re.search("read[-_]only", str(found)) else None
    # The pure-Python drivers report a bad certificate as a failure to connect.
    if number in _CLIENT_ERRORS and re.search(r"\[SSL: \w*(CERTIFICATE|UNKNOWN_CA)", str(found)):
        return None
    return _NUMBERS.get(number)
