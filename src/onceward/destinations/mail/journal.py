"""Writes the mail log: that a mail is about to go out, and then what happened.

Both writes are durable before their thread goes on, so a crash leaves in doubt only what was on
the wire. Threads that write at the same time share a commit.
"""

import os
import threading
from typing import Any

import msgspec

from onceward import events
from onceward.errors import Unavailable
from onceward.mail.outcomes import Outcome, address_of, count_failure
from onceward.stores._sync.pool import Pool
from onceward.stores.base import Call, Rows, Store
from onceward.transactions._sync.pruning import Pruner
from onceward.transactions.options import DEFAULT_RETRY

RETENTION = 90 * 86400.0


class _Commit:
    def __init__(self) -> None:
        self.begins: list[tuple[Any, ...]] = []
        self.ends: list[tuple[Any, ...]] = []
        self.owed: dict[tuple[str, str], str] = {}
        self.error: Exception | None = None
        # Held by the thread that writes for all.
        self.writing = threading.Lock()


class Journal:
    def __init__(self, store: Store) -> None:
        self._pool = Pool(store, 2)
        self._pruner = Pruner(self._pool, "prune_mail", RETENTION)
        # Patient, because an outcome that is not recorded becomes a second copy.
        self._policy = DEFAULT_RETRY.replace(on=DEFAULT_RETRY.on | store.fault, deadline=60)
        self._joining = threading.Lock()
        self._turn = threading.Lock()
        self._next = _Commit()

    def begin(self, message: str, message_id: str, recipients: list[str]) -> dict[str, str]:
        """The recipients still owed the mail: 'sending' now, or 'unknown' after a crash."""
        owed = self._write([(message, to, address_of(to), message_id) for to in recipients], [])
        return {to: owed[message, to] for to in recipients if (message, to) in owed}

    def end(self, message: str, outcomes: dict[str, Outcome]) -> None:
        rows = [
            (message, to, outcome.state, outcome.reply, outcome.settled, outcome.blames_address)
            for to, outcome in outcomes.items()
        ]
        self._write([], rows)
        for recipient, outcome in outcomes.items():
            events.emit("mail.outcome", id=message, state=outcome.state)
            if outcome.blames_address:
                count_failure(self.run, message, recipient, outcome.reply)

    def run(self, *calls: Call) -> list[Rows]:
        try:
            return self._policy.call(self._pool.run, ("use_indexes",), *calls)[1:]
        except Exception as error:
            raise Unavailable(f"the mail log failed with {type(error).__name__}") from error

    def close(self) -> None:
        self._pool.close()

    def _write(self, begins: Rows, ends: Rows) -> dict[tuple[str, str], str]:
        with self._joining:
            commit = self._next
            first = not (commit.begins or commit.ends)
            if first:
                commit.writing.acquire()
            commit.begins += begins
            commit.ends += ends
        if first:
            self._flush(commit)
        with commit.writing:
            if commit.error:
                raise Unavailable(str(commit.error)) from commit.error
            return commit.owed

    def _flush(self, commit: _Commit) -> None:
        try:
            with self._turn:
                with self._joining:
                    self._next = _Commit()
                calls: list[Call] = [("end_mail", _json(commit.ends))] if commit.ends else []
                if commit.begins:
                    calls.append(("begin_mail", _json(commit.begins), os.urandom(8).hex()))
                found = self.run(*calls)[-1]
                commit.owed = {(m, to): state for m, to, state, settled in found if not settled}
        except Exception as error:
            commit.error = error
        finally:
            commit.writing.release()
        self._pruner.added(len(commit.begins))


def _json(rows: Rows) -> str:
    return msgspec.json.encode(rows).decode()
