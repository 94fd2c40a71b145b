"""System checks report what `doctor` finds."""

from django.core import checks
from django.core.management import call_command
from django.db import connections

from onceward import Admin
from onceward.integrations.django import atomic, database, enqueue


def found(*aliases):
    return checks.run_checks(tags=["database"], databases=aliases)


def test_each_finding_of_a_database_that_django_names_is_a_warning():
    atomic(using="billing")(lambda: enqueue("events", 1, using="billing"))()
    [finding] = [each for each in Admin(database("billing")).doctor() if each.level == "error"]
    [warning] = found("billing")
    assert (warning.id, warning.msg) == ("onceward.queues", finding.text)
    assert "`manage.py onceward_work --database=billing`" in warning.hint
    assert found() == found("default") == []
    call_command("migrate", database="billing", verbosity=0, skip_checks=False)


def test_a_database_that_the_router_keeps_us_out_of_is_not_checked():
    assert found("reports") == []


def test_missing_tables_are_reported(monkeypatch, tmp_path):
    (tmp_path / "empty.db").touch()
    monkeypatch.setitem(connections["billing"].settings_dict, "NAME", tmp_path / "empty.db")
    [warning] = found("billing")
    assert (warning.id, warning.msg) == ("onceward.schema", "This database has no Onceward tables.")


def test_a_database_that_cannot_be_read_is_a_warning_too(monkeypatch, tmp_path):
    (tmp_path / "junk").write_text("This is not a database. " * 100)
    monkeypatch.setitem(connections["billing"].settings_dict, "NAME", tmp_path / "junk")
    [warning] = found("billing")
    assert warning.level == checks.WARNING and "not a database" in warning.msg
