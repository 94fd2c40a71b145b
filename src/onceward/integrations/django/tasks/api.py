"""Django's task API, or before Django 6 its backport."""

from importlib import import_module
from importlib.util import find_spec
from typing import Any

from onceward.errors import ConfigurationError

_IS_BUILT_IN = find_spec("django.tasks") is not None
_PACKAGE = "django.tasks" if _IS_BUILT_IN else "django_tasks"
if not find_spec(_PACKAGE):
    raise ConfigurationError("Before Django 6, tasks need the backport: pip install django-tasks")

tasks: Any = import_module(_PACKAGE)
base: Any = import_module(f"{_PACKAGE}.base")
signals: Any = import_module(f"{_PACKAGE}.signals")
exceptions: Any = import_module(f"{_PACKAGE}.exceptions")
BaseTaskBackend: Any = import_module(f"{_PACKAGE}.backends.base").BaseTaskBackend
InvalidTask: Any = getattr(exceptions, "InvalidTask", None) or exceptions.InvalidTaskError
normalize_json: Any = import_module(
    "django.utils.json" if _IS_BUILT_IN else "django_tasks.utils"
).normalize_json
