"""What waits for the commit, and what each savepoint would take with it."""

import re
from collections.abc import Callable

from onceward.message.outgoing import Batch
from onceward.stores.base import Call

_SAVEPOINT = re.compile(
    r"""\s*(?P<verb>savepoint|release|rollback(?:\s+\w+)?\s+to)\s+(?:savepoint\s+)?
    ["`\[]?(?P<name>\w+)""",
    re.IGNORECASE | re.VERBOSE,
)


class Pending:
    def __init__(self) -> None:
        self.messages: list[Batch] = []
        self.calls: list[Call] = []
        self.hooks: list[Callable[[], object]] = []
        self._marks: list[tuple[str, int, int, int]] = []

    def follow(self, sql: str) -> None:
        """Keep step with a statement that has run, if it is about a savepoint."""
        if found := _SAVEPOINT.match(sql):
            name, verb = found["name"].lower(), found["verb"].lower()
            if verb == "savepoint":
                self.mark(name)
            else:
                self.leave(name, rolled_back=verb != "release")

    def mark(self, name: str) -> None:
        self._marks.append((name, len(self.messages), len(self.calls), len(self.hooks)))

    def leave(self, name: str, *, rolled_back: bool) -> None:
        """As in SQL, a savepoint outlives a rollback to it, and those inside it do not."""
        for index in reversed(range(len(self._marks))):
            marked, messages, calls, hooks = self._marks[index]
            if marked == name:
                del self._marks[index + rolled_back :]
                if rolled_back:
                    del self.messages[messages:], self.calls[calls:], self.hooks[hooks:]
                return
