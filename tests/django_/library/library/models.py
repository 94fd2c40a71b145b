from django.db import models


class Loan(models.Model):
    reminded = models.BooleanField(default=False)


class Entry(models.Model):
    """Lives in the archive."""


class Router:
    def db_for_read(self, model, **_):
        return "archive" if model is Entry else None

    db_for_write = db_for_read

    def allow_migrate(self, db, app_label, model_name=None, **_):
        if db == "foreign":
            return False
        return (db == "archive") == (model_name == "entry") if app_label == "library" else None
