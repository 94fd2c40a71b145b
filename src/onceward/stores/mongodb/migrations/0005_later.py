"""Names of delayed messages, schedules and topics."""

from onceward.stores.mongodb.migrations import collection, index

STEPS = [
    collection("schedules", index("name", unique=True), index("declarer", "due_at")),
    collection("names", index("slot", unique=True), index("due_at")),
    collection("subscriptions", index("topic", "queue", unique=True)),
    collection(
        "unheard", index("id", unique=True), index("topic", "published_at"), index("published_at")
    ),
]
