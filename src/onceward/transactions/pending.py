"""What waits for the commit, and what each savepoint would take with it."""

import re
from collections.abc import Callable, Iterator
from itertools import groupby

from onceward.message.outgoing import Batch
from onceward.stores.base import Call

_TOKEN = re.compile(
    r"""--[^\n]* | \A(?:\s*\#[^\n]*)+ | /\*.*?\*/
    | ( \$(\w*)\$.*?\$\2\$ | e'(?:\\.|[^'\\]|'')*' | '(?:[^']|'')*' | "(?:[^"]|"")*"
      | `[^`]*` | \[[^\]'"]*\] | [\w$]+ | ; )""",
    re.DOTALL | re.VERBOSE,
)


def _statements(sql: str) -> Iterator[list[str]]:
    """The words of each statement. Comments are dropped, and quoted text is one word."""
    words = (word for word, _ in _TOKEN.findall(sql) if word)
    return (list(group) for is_end, group in groupby(words, ";".__eq__) if not is_end)


class Pending:
    def __init__(self) -> None:
        self.messages: list[Batch] = []
        self.calls: list[Call] = []
        self.hooks: list[Callable[[], object]] = []
        self._marks: list[tuple[str, int, int, int]] = []

    def follow(self, sql: str) -> None:
        """Keep step with the statements that have run, if any is about a savepoint."""
        sql = sql.lower()
        if "savepoint" not in sql and "release" not in sql and "rollback" not in sql:
            return
        for words in _statements(sql):
            verb, name = words[0], words[-1].strip("\"'`[]")
            if verb == "savepoint":
                self.mark(name)
            elif verb == "release" or (verb == "rollback" and "to" in words):
                self.leave(name, rolled_back=verb == "rollback")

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
