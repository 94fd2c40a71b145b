"""Decides which of a queue's priorities has the next turn. Pure: no clock, thread or database."""

from collections.abc import Collection

# How many turns in a row the highest priority has while a lower one waits.
STREAK = 7


class Precedence:
    def __init__(self) -> None:
        self._streak = self._turns = 0
        self._last_turns: dict[int, int] = {}

    def next_of(self, waiting: Collection[int]) -> int:
        """The highest, or after its streak the one of the others that has waited longest."""
        highest, *lower = sorted(waiting, reverse=True)
        if not lower or self._streak < STREAK:
            return highest
        return min(lower, key=lambda priority: self._last_turns.get(priority, 0))

    def note_turn(self, priority: int, waiting: Collection[int]) -> None:
        is_passing = any(other < priority for other in waiting) and priority >= max(waiting)
        self._streak = self._streak + 1 if is_passing else 0
        self._turns += 1
        self._last_turns[priority] = self._turns
