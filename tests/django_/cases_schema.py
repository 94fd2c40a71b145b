"""An alias with ONCEWARD_SCHEMA, beside `default` in one database. test_drivers.py runs these."""

import json

import pytest
from django.core import mail
from django.core.management import call_command
from django.db import connections, transaction

import onceward
from onceward import testing
from onceward.integrations.django import atomic, database, enqueue, enqueue_many
from tests.django_.project import totals
from tests.support import ODD_SCHEMA


@pytest.fixture(scope="module", autouse=True)
def billing():
    """Django's own record of migrations is in `default`'s database too, so it is set back."""
    connections.settings["billing"] = connections.settings["default"] | {
        "ONCEWARD_SCHEMA": ODD_SCHEMA
    }
    call_command("migrate", "onceward", "zero", database="billing", verbosity=0)
    call_command("migrate", database="billing", verbosity=0)
    yield
    connections["billing"].close()
    del connections["billing"], connections.settings["billing"]


def test_everything_on_the_alias_goes_to_its_schema(capsys):
    atomic(using="billing")(lambda: enqueue("events", 1, key="k", using="billing")).once("a")()
    with transaction.atomic(using="billing"):
        enqueue_many("events", [2], key="k", using="billing")
        onceward.join(connections["billing"]).enqueue("events", 3, key="k")
    backend = mail.get_connection("onceward.integrations.django.mail.EmailBackend", using="billing")
    mail.send_mail("Order", "Thanks", "shop@example.com", ["a@example.org"], connection=backend)
    assert totals() == (100, 0)
    assert [each.payload for each in testing.enqueued(database("billing"), "events")] == [1, 2, 3]

    call_command("onceward_status", "--json", "--database=billing")
    assert json.loads(capsys.readouterr().out)["queues"]["events"]["ready"] == 3
    with testing.MailServer() as server:
        call_command("onceward_relay", "mail", server.url, "--until-idle", "--database=billing")
    [entry] = onceward.Admin(database("billing")).mail.log()
    assert entry.state == "accepted"
