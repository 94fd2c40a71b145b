"""Delivers stored messages to handlers, in order for each key.

The database decides who owns a lane, and refuses the writes of a worker whose lease is gone.
The local clock is trusted only to stop a worker early. For each queue a worker runs a `Session`:
a pump that reads and parks, runners that call the handler, and an acker that deletes.
"""

from onceward.worker.worker import Worker

__all__ = ["Worker"]
