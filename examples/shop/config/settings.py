"""For your own machine. DATABASE_URL chooses PostgreSQL or MariaDB in place of SQLite."""

import os
from pathlib import Path
from urllib.parse import unquote, urlsplit

import django

DEBUG = True
SECRET_KEY = "only for development"
ROOT_URLCONF = "config.urls"
STATIC_URL = "static/"
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"

INSTALLED_APPS = [
    "django.contrib.admin",
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.messages",
    "django.contrib.sessions",
    "django.contrib.staticfiles",
    "onceward.integrations.django",
    "shop",
]
MIDDLEWARE = [
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
]
TEMPLATES = [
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
]

if url := os.environ.get("DATABASE_URL"):
    parts = urlsplit(url)
    DATABASES = {
        "default": {
            "ENGINE": f"django.db.backends.{parts.scheme}",  # postgresql or mysql
            "NAME": parts.path[1:],
            "USER": unquote(parts.username or ""),
            "PASSWORD": unquote(parts.password or ""),
            "HOST": parts.hostname,
            "PORT": parts.port or "",
            "OPTIONS": {"connect_timeout": 5},
        }
    }
else:
    file = Path(__file__).parents[1] / "shop.db"
    DATABASES = {"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": file}}

# Mail is stored with the transaction that sends it, and the worker passes it to SMTP_URL.
if django.VERSION >= (6, 1):
    MAILERS = {"default": {"BACKEND": "onceward.integrations.django.mail.EmailBackend"}}
else:
    EMAIL_BACKEND = "onceward.integrations.django.mail.EmailBackend"
DEFAULT_FROM_EMAIL = "shop@example.com"
SMTP_URL = os.environ.get("SMTP_URL", "smtp://127.0.0.1:8025")
