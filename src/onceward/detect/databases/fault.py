"""The two kinds of passing failure."""

import enum


class Fault(enum.Enum):
    CONFLICT = "conflict"
    """Another transaction was in the way. Roll back; the connection is still good."""

    UNAVAILABLE = "unavailable"
    """The server is gone, full or demoted. Discard the connection."""
