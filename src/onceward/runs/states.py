"""Where a workflow's run stands. The numbers are stored."""

from enum import IntEnum


class State(IntEnum):
    RUNNING = 0
    SLEEPING = 1
    WAITING = 2
    RETRYING = 3
    UNDOING = 4
    # It cannot go on with this code, and waits for an operator.
    PARKED = 5
    DONE = 6
    FAILED = 7
    CANCELLED = 8
    # An undo failed for the last time.
    DEAD = 9

    @property
    def is_at_rest(self) -> bool:
        """Whether no message moves it on."""
        return self >= State.PARKED
