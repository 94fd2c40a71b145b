"""A pytest plug-in that sets Django up for the cases. See test_drivers.py."""

import os
import sys

import django
import pytest
from django.conf import settings
from django.core.management import call_command
from django.db import connection, models

from onceward.testing import FaultProxy
from tests.django_.databases import entry_for

DRIVER, URL = os.environ["CASES_DRIVER"], os.environ["CASES_URL"]

if DRIVER == "psycopg2":
    sys.modules["psycopg"] = None  # As if it were not installed.
default = entry_for(URL)
if os.environ.get("CASES_POOL"):
    default["OPTIONS"] = {"pool": {"min_size": 1, "max_size": 8}}
settings.configure(
    DATABASES={"default": default, "other": entry_for(URL)},
    INSTALLED_APPS=["onceward.integrations.django"],
)
django.setup()


class Account(models.Model):
    balance = models.IntegerField()

    class Meta:
        app_label = "bank"


def elsewhere(sql):
    """Run a statement on a connection apart from the one under test."""
    with django.db.connections["other"].cursor() as cursor:
        cursor.execute(sql)
        return cursor.fetchall() if cursor.description else []


def totals():
    """The committed balance, and the number of messages."""
    [row] = elsewhere("select balance, (select count(*) from onceward_messages) from bank_account")
    return row


@pytest.fixture(scope="session", autouse=True)
def schema():
    assert connection.Database.__name__.startswith(DRIVER)
    call_command("migrate", verbosity=0)
    with connection.schema_editor() as editor:
        editor.create_model(Account)


@pytest.fixture(autouse=True)
def account(schema):
    for table in ("bank_account", "onceward_messages", "onceward_once"):
        elsewhere(f"delete from {table}")
    elsewhere("insert into bank_account values (1, 100)")
    yield
    assert not connection.in_atomic_block
    assert connection.get_autocommit()


@pytest.fixture
def proxy(monkeypatch):
    with FaultProxy(URL) as proxy:
        connection.close()
        monkeypatch.setitem(connection.settings_dict, "PORT", proxy.port)
        yield proxy
        connection.close()
