"""What an error means for a transaction, whichever driver raised it."""

from onceward.detect.databases import Fault, mssql_fault
from onceward.detect.databases.mssql_errors import mssql_numbers
from onceward.retrying.detector import causes

# What our own statements throw.
REFUSED, ENDED, NO_SNAPSHOT_READS, _LOCK_NOT_GRANTED, _NOT_RESET = range(50701, 50706)
_LOCK_TIMEOUT = 1222


class Abandoned(ConnectionError):
    def __init__(self) -> None:
        super().__init__("The connection to SQL Server was lost or given up.")


def fault_of(error: BaseException) -> Fault | None:
    numbers = mssql_numbers(error)
    if isinstance(error, Abandoned) or _NOT_RESET in numbers:
        return Fault.UNAVAILABLE
    return Fault.CONFLICT if _LOCK_NOT_GRANTED in numbers else mssql_fault(error)


def is_lock_timeout(error: BaseException) -> bool:
    return any(_LOCK_TIMEOUT in mssql_numbers(link) for link in causes(error))
