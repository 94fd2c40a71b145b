"""The dashboard's permissions. Django makes none for a model that is hidden from migrations."""

from typing import Any

from django.apps import apps as installed
from django.db import router

_NAMES = {
    "view_dashboard": "Can view queues, errors and the mail log",
    "change_dashboard": "Can pause, retry, drop and suppress",
    "view_payloads": "Can view payloads and headers",
}


def create_permissions(using: str, apps: Any = installed, **_: Any) -> None:
    """After `migrate`, and after `flush`, which passes no `apps`."""
    try:
        permission = apps.get_model("auth", "Permission")
        content_type = apps.get_model("contenttypes", "ContentType")
    except LookupError:  # Not installed, or not migrated yet.
        return
    if not router.allow_migrate_model(using, permission):
        return
    dashboard = content_type.objects.using(using).get_or_create(
        app_label="onceward", model="dashboard"
    )[0]
    for codename, name in _NAMES.items():
        permission.objects.using(using).get_or_create(
            content_type=dashboard, codename=codename, defaults={"name": name}
        )
