"""For your own machine. For PostgreSQL, set PGDATABASE and libpq's other variables."""

import os
import secrets

SECRET_KEY = secrets.token_hex()
ALLOWED_HOSTS = ["localhost", "127.0.0.1"]
ROOT_URLCONF = "shop.views"
INSTALLED_APPS = ["onceward.integrations.django", "shop"]
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"

if name := os.environ.get("PGDATABASE"):
    DATABASES = {"default": {"ENGINE": "django.db.backends.postgresql", "NAME": name}}
else:
    DATABASES = {"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": "shop.db"}}
