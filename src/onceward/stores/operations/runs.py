"""Runs of workflows, and the results of tasks. A `slot` is what `runs.slot_of` gives."""

from typing import NamedTuple, Protocol

from onceward.stores.calls import Call, calls_of
from onceward.stores.records import Id, Name


class StoredRun(NamedTuple):
    slot: str
    state: int
    payload: bytes


class StoredEvent(NamedTuple):
    slot: str
    turn: int
    payload: bytes
    created_at: float


class StoredSignal(NamedTuple):
    slot: str
    id: str
    payload: bytes
    created_at: float


class Runs(Protocol):
    def add_run(self, slot: Name, id: Name, name: Name, state: int, payload: bytes) -> Call[None]:
        """Unless it is there already."""

    def read_runs(self, slots: list[Name]) -> Call[StoredRun]: ...

    def set_run_state(self, slots: list[Name], state: int) -> Call[None]: ...

    def add_events(
        self, slots: list[Name], turns: list[int], payloads: list[bytes], keep: float | None
    ) -> Call[None]:
        """Fails if a run has one of these turns already. They expire in `keep` seconds."""

    def read_events(self, slots: list[Name]) -> Call[StoredEvent]: ...

    def read_outcome(self, slot: Name) -> Call[bytes]: ...

    def find_ended(self, slots: list[Name]) -> Call[str]: ...

    def read_last_event(self, slot: Name) -> Call[bytes]: ...

    def add_signal(self, run: Name, id: Name, payload: bytes) -> Call[None]:
        """Unless it is there already."""

    def read_signals(self, slots: list[Name]) -> Call[StoredSignal]: ...

    def find_signalled(self, slots: list[Name], id: Name) -> Call[str]: ...

    def find_death(self, id: Id) -> Call[str]:
        """The error of the message, if it is dead."""


class RunPruning(Protocol):
    def list_expired_runs(self, limit: int) -> Call[str]: ...

    def list_signalled_long_ago(self, seconds: float, after: Name, limit: int) -> Call[str]:
        """In order. `seconds` is negative."""

    def find_runs(self, slots: list[Name]) -> Call[str]: ...

    def delete_runs(self, slots: list[Name]) -> Call[None]: ...

    def delete_events(self, slots: list[Name]) -> Call[None]: ...

    def delete_signals(self, slots: list[Name]) -> Call[None]: ...


runs = calls_of(Runs)
run_pruning = calls_of(RunPruning)
