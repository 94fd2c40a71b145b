"""A backend for `django.tasks`: "onceward.integrations.django.tasks.TaskBackend" in TASKS."""

from onceward.integrations.django.tasks.backend import TaskBackend

__all__ = ["TaskBackend"]
