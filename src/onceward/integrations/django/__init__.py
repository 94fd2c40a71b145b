"""The Django app. Add "onceward.integrations.django" to INSTALLED_APPS, and migrate."""

from onceward.integrations.django.discovery import worker
from onceward.integrations.django.transactions import atomic, database, enqueue, enqueue_many

__all__ = ["atomic", "database", "enqueue", "enqueue_many", "worker"]
