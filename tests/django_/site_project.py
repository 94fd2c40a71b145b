"""A pytest plug-in that sets up a project with an admin and three databases. See test_site.py."""

import os
import sys
from pathlib import Path

import django
import pytest
from django.conf import settings
from django.core.management import call_command

from onceward.integrations.django import database
from onceward.testing import reset

FOLDER = Path(os.environ["SITE_FOLDER"])
sys.path.insert(0, str(FOLDER))
sys.modules["starlette"] = None  # The admin's dashboard needs only the django extra.

(FOLDER / "bank").mkdir()
(FOLDER / "bank/workers.py").write_text("""
from onceward.integrations.django import worker
seen = []
worker().handler("events")(lambda message: seen.append(("default", message.payload)))
worker().handler("others")(lambda message: seen.append(("default", message.payload)))
worker("billing").handler("events")(lambda message: seen.append(("billing", message.payload)))
""")


class Router:
    def allow_migrate(self, db, app_label, **hints):
        return db == "default" or (db, app_label) == ("billing", "onceward")


settings.configure(
    SECRET_KEY="for tests",
    ALLOWED_HOSTS=["testserver"],
    ROOT_URLCONF="tests.django_.site_urls",
    STATIC_URL="/static/",
    DATABASES={
        alias: {
            "ENGINE": "django.db.backends.sqlite3",
            "NAME": FOLDER / f"{alias}.db",
            # So that each request holds the file's one write lock.
            "ATOMIC_REQUESTS": alias == "default",
            "OPTIONS": {"transaction_mode": "IMMEDIATE"},
        }
        for alias in ("default", "billing", "reports")
    },
    DATABASE_ROUTERS=[Router()],
    INSTALLED_APPS=[
        "onceward.integrations.django",
        *(f"django.contrib.{name}" for name in ["admin", "auth", "contenttypes"]),
        *(f"django.contrib.{name}" for name in ["messages", "sessions"]),
        "bank",
    ],
    MIDDLEWARE=[  # Without CsrfViewMiddleware: the admin protects itself.
        "django.contrib.sessions.middleware.SessionMiddleware",
        "django.contrib.auth.middleware.AuthenticationMiddleware",
        "django.contrib.auth.middleware.LoginRequiredMiddleware",
        "django.contrib.messages.middleware.MessageMiddleware",
    ],
    TEMPLATES=[
        {
            "BACKEND": "django.template.backends.django.DjangoTemplates",
            "APP_DIRS": True,
            "OPTIONS": {
                "context_processors": [
                    "django.template.context_processors.request",
                    "django.contrib.auth.context_processors.auth",
                    "django.contrib.messages.context_processors.messages",
                ]
            },
        }
    ],
)
django.setup()


@pytest.fixture(scope="session", autouse=True)
def migrated():
    for alias in "default", "billing":  # With the checks, which find no tables.
        call_command("migrate", database=alias, verbosity=0, skip_checks=False)


@pytest.fixture(autouse=True)
def emptied(migrated):
    for alias in "default", "billing":
        reset(database(alias))
