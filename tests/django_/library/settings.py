"""A user's project, with two databases and a router. test_test_runners.py runs its tests."""

import json
import os

DATABASES = json.loads(os.environ["LIBRARY_DATABASES"])
DATABASE_ROUTERS = ["library.models.Router"]
INSTALLED_APPS = ["onceward.integrations.django", "library"]
DEFAULT_AUTO_FIELD = "django.db.models.AutoField"
EMAIL_BACKEND = "onceward.integrations.django.mail.EmailBackend"
SECRET_KEY = "for tests"
