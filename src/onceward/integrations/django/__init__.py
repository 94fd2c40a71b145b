"""The Django app. Add "onceward.integrations.django" to INSTALLED_APPS, and migrate."""

from onceward.integrations.django.discovery import worker
from onceward.integrations.django.transactions import (
    atomic,
    cancel,
    database,
    enqueue,
    enqueue_many,
    publish,
    publish_many,
    schedule,
    subscribe,
    unschedule,
    unsubscribe,
)

__all__ = [
    "atomic",
    "cancel",
    "database",
    "enqueue",
    "enqueue_many",
    "publish",
    "publish_many",
    "schedule",
    "subscribe",
    "unschedule",
    "unsubscribe",
    "worker",
]
