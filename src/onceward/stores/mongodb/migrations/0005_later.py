"""Names of delayed messages, schedules and topics."""

from onceward.stores.mongodb.migrations import collection, index

STEPS = [
    collection("names", index("slot", unique=True), index("due_at")),
]
