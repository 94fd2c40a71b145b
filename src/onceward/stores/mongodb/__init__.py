"""The MongoDB store. Each named statement is a function in `_async`."""

from onceward.stores.mongodb.store import open_store

__all__ = ["open_store"]
