"""Where a run, or the name of a delayed message, stands in its table.

Part of the storage format: stored rows are found by it.
"""

from hashlib import blake2b


def slot_of(owner: str, name: str) -> str:
    """`owner` is a function or a queue. Two of them may each use the same name."""
    return blake2b(f"{owner} {name}".encode(), digest_size=16).hexdigest()
