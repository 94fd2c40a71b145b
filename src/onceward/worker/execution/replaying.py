"""How a transaction replays while it holds one of the worker's slots."""

from onceward.detect.databases import Fault
from onceward.retrying import Detector
from onceward.stores.base import Store
from onceward.transactions.options import DEFAULT_RETRY, Settings


def settings_in_slot(store: Store, defaults: Settings, timeout: float | None = None) -> Settings:
    # Only conflicts replay here. Other failures go back to the queue, which frees the slot.
    conflict = Detector(lambda error: store.fault(error) is Fault.CONFLICT)
    options = {"retry": DEFAULT_RETRY.replace(on=conflict, deadline=10), "connect_retry": None}
    # No time-out unless the user set one. A takeover ends a frozen worker's transactions.
    limit = {"timeout": timeout or defaults.options.get("timeout")}
    return Settings(conflict, defaults.options | options | limit)
