"""A savepoint on Django's connection, which takes `on_commit` hooks back too."""

from typing import Any

from django.db import transaction

from onceward.errors import TransactionEnded


class AtomicBlock:
    def __init__(self, wrapper: Any) -> None:
        self._wrapper = wrapper
        self._block = transaction.atomic(using=wrapper.alias)

    def begin(self) -> None:
        self._block.__enter__()

    def flush(self) -> None:
        pass

    def release(self) -> None:
        self._block.__exit__(None, None, None)

    def roll_back(self) -> None:
        self._block.__exit__(Exception, Exception(), None)
        if self._wrapper.needs_rollback:  # Django hides the error of a savepoint that has gone.
            raise TransactionEnded

    def abandon(self) -> None:
        if self._wrapper.in_atomic_block:
            self._wrapper.set_rollback(True)
        else:
            self._wrapper.rollback()
