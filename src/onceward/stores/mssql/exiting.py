"""Keeps background threads out of the driver while Python exits.

A daemon thread that returns from the driver's C++ after that aborts the whole process.
"""

import atexit
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import mssql_python  # noqa: F401  (Its exit handler must be registered first, to run after ours.)

from onceward.runtime.forking import on_fork
from onceward.stores.mssql.faults import Abandoned

_MAX_WAIT = 5.0


class _Gate:
    def __init__(self) -> None:
        self._reset()
        atexit.register(self._shut)
        on_fork(after_in_child=self._reset)

    def _reset(self) -> None:
        self._changed = threading.Condition()
        self._inside = 0
        self._open = True

    @contextmanager
    def in_driver(self, caller: threading.Thread) -> Iterator[None]:
        with self._changed:
            if caller.daemon and not self._open:
                raise Abandoned
            self._inside += 1
        try:
            yield
        finally:
            with self._changed:
                self._inside -= 1
                self._changed.notify_all()

    def _shut(self) -> None:
        with self._changed:
            self._open = False
            self._changed.wait_for(lambda: not self._inside, _MAX_WAIT)


in_driver = _Gate().in_driver
