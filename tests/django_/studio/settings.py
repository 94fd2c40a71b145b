"""A user's project with tasks. test_tasks.py runs its tests."""

import json
import os

import onceward

_BACKEND = "onceward.integrations.django.tasks.TaskBackend"
_THRICE = onceward.retry(on=ConnectionError, attempts=3, backoff=onceward.backoff.fixed(0))

DATABASES = json.loads(os.environ["STUDIO_DATABASES"])
INSTALLED_APPS = ["onceward.integrations.django", "studio"]
DEFAULT_AUTO_FIELD = "django.db.models.AutoField"
SECRET_KEY = "for tests"
TASKS = {
    "default": {"BACKEND": _BACKEND, "QUEUES": ["default", "slow"]},
    "patient": {"BACKEND": _BACKEND, "QUEUES": [], "OPTIONS": {"retry": _THRICE}},
    "hasty": {"BACKEND": _BACKEND, "OPTIONS": {"timeout": 0.2}},
}
