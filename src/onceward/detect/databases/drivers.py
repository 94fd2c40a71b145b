"""Find a driver's error without importing the driver: one nobody imported has raised nothing."""

import socket
import sys
from collections.abc import Iterator
from itertools import takewhile
from typing import Any

from onceward.errors import NeverRetried
from onceward.retrying.detector import causes


def driver_error(error: BaseException, module: str, *classes: str) -> Any:
    """The outermost error in the chain that is one of the module's `classes`, or None."""
    # Plain loops, since a worker asks this a dozen times about each failure.
    if loaded := sys.modules.get(module):
        for link in causes(error):
            if isinstance(link, NeverRetried):
                break
            for name in classes:
                if isinstance(link, getattr(loaded, name, ())):
                    return link
    return None


def socket_failed_in(error: BaseException, package: str) -> bool:
    """Whether a socket's own error escaped from a driver that does not wrap them."""
    from traceback import walk_tb  # Slow to import, and needed only after a failure.

    for link in _links(error):
        functions = {
            frame.f_code.co_name
            for frame, _ in walk_tb(link.__traceback__)
            if frame.f_globals.get("__name__", "").partition(".")[0] == package
        }
        if functions and isinstance(link, ConnectionError | socket.gaierror):
            return True
        # A statement that timed out may still be running.
        if "connect" in functions and (isinstance(link, TimeoutError) or type(link) is OSError):
            return True  # A plain OSError is "no route", or several addresses that all failed.
    return False


def is_deadlock(error: BaseException) -> bool:
    """By the codes of PostgreSQL, MySQL and SQL Server. The others have no deadlocks."""
    return any(
        "40P01" in (getattr(link, "sqlstate", None), getattr(link, "pgcode", None))
        or link.args[:1] == (1213,)
        or getattr(link, "native_error", None) == 1205
        or (link.args[:1] == ("40001",) and " (1205) (SQL" in str(link))  # pyodbc
        for link in causes(error)
    )


def _links(error: BaseException) -> Iterator[BaseException]:
    return takewhile(lambda link: not isinstance(link, NeverRetried), causes(error))
