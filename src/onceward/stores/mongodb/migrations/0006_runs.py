"""Runs of workflows, their histories and signals, and the results of tasks."""

from onceward.stores.mongodb.migrations import collection, index

STEPS = [
    collection("runs", index("slot", unique=True), index("state", "name", "id"), index("id")),
    collection("steps", index("run", "turn", unique=True), index("expires_at")),
    collection("signals", index("run", "id", unique=True), index("created_at")),
]
