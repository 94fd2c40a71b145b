"""What is stored of a task's or a workflow's run, for the engine and the operator alike."""

from hashlib import blake2b


def slot_of(name: str, id: str) -> str:
    """A run's place in the tables. Two functions may each have a run with the same id."""
    return blake2b(f"{name} {id}".encode(), digest_size=16).hexdigest()
