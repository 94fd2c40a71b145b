"""How a workflow's function is ended early. `except Exception` lets each of them by."""


class Stop(BaseException):
    pass


class Suspended(Stop):
    """It waits, and a message will bring it back."""


class Unwinding(Stop):
    """It was cancelled or has failed, and every undo is known now."""


class Parking(Stop):
    """It cannot go on with this code. The text says why."""


class Interrupted(Stop):
    """The worker's trouble, and not the run's: the message is tried again, with this error."""

    def __init__(self, error: BaseException) -> None:
        self.error = error
