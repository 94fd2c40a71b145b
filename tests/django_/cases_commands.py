"""The commands in `manage.py`, and the handlers that it finds."""

import io
import json
import re
import shlex
import sys

import pytest
import typer
from django.core.management import CommandError, call_command, execute_from_command_line
from django.test import override_settings

from onceward import cli
from onceward.integrations.django import atomic, database, enqueue, worker
from onceward.testing import drain, enqueued
from tests.django_.site_project import FOLDER


def run(name, *words, **options):
    output = io.StringIO()
    call_command(
        f"onceward_{name.replace('-', '_')}", *words, stdout=output, stderr=output, **options
    )
    return output.getvalue()


def send(queue, payload, using=None):
    atomic(using=using)(lambda: enqueue(queue, payload, using=using))()


def paths(command, path=()):
    yield path
    for name, inner in getattr(command, "commands", {}).items():
        yield from paths(inner, (*path, name))


def test_handlers_are_imported_only_when_they_are_needed():
    assert "bank.workers" not in sys.modules
    send("events", 1)
    assert [message.payload for message in drain(worker())] == [1]


def test_every_command_is_there_and_only_the_demo_takes_a_url():
    for path in filter(None, paths(typer.main.get_command(cli.app))):
        text = run(*path, "--help")
        assert text.startswith(f"Usage: manage.py onceward_{path[0].replace('-', '_')}")
        assert ("--db" in text) == (path == ("demo",)), path


def test_the_settings_win_over_the_clis_variables(monkeypatch):
    monkeypatch.setenv("ONCEWARD_DB", "sqlite:///missing.db")
    monkeypatch.setenv("ONCEWARD_SCHEMA", "missing")
    send("events", 1)
    assert json.loads(run("status", json=True))["queues"]["events"]["ready"] == 1


def test_work_runs_the_chosen_queues_of_the_chosen_database():
    from bank.workers import seen

    seen.clear()
    send("events", 1), send("others", 2), send("events", 3, "billing")
    run("work", until_idle=True, queues=["events"])
    run("work", "--database", "billing", "--until-idle")
    assert seen == [("default", 1), ("billing", 3)]


def test_commands_that_write_or_print_sql(tmp_path):
    (lines := tmp_path / "lines.jsonl").write_text('{"payload": 7}\n')
    assert run("enqueue", "events", lines, database="billing") == "Enqueued 1 message.\n"
    assert [each.payload for each in enqueued(database("billing"), "events")] == [7]
    assert run("migrate") == "Already up to date.\n"
    assert "create table onceward_messages" in run("migrate", "--sql")


def test_advice_can_be_pasted():
    send("events", 1, "billing")
    [advice] = re.findall("`manage.py onceward_(.*)`", run("pause", "events", database="billing"))
    run(*shlex.split(advice))
    assert not json.loads(run("status", "--json", database="billing"))["queues"]["events"]["paused"]


def test_words_after_two_dashes_are_left_alone():
    assert "'--settings'" in run("stuck", "--", "--settings", limit=1)


@pytest.mark.parametrize(
    ("words", "status", "text"),
    [
        ("status --database nowhere", 1, "DATABASES has no 'nowhere'"),
        ("status --database reports", 1, "`manage.py onceward_migrate --database=reports`"),
        ("status --db sqlite:///other.db", 2, "No such option"),
        ("status sqlite:///other.db", 2, "Choose a database with --database"),
        ("status --check", 3, "status 3"),
        ("dead lst", 2, "No such command"),
        ("work --database reports", 1, r"workers.py, decorate one with @worker\('reports'\)"),
        ("work bank.workers:worker --database billing", 2, "Drop --database"),
        ("work --processes 2", 1, "from a shell"),
    ],
)
def test_a_failure_is_a_command_error(words, status, text):
    send("events", 1)
    with pytest.raises(CommandError, match=text) as raised:
        run(*words.split())
    assert raised.value.returncode == status


def test_the_shell_gets_the_clis_status(capsys):
    send("events", 1)
    with pytest.raises(SystemExit, match="3"):
        execute_from_command_line(["manage.py", "onceward_doctor", "--no-color"])
    assert "Run `manage.py onceward_work` or" in capsys.readouterr().out


def test_an_import_error_in_an_apps_module_is_raised():
    (FOLDER / "broken").mkdir()
    (FOLDER / "broken/workers.py").write_text("import a_missing_library")
    sys.path_importer_cache.clear()
    with (
        override_settings(INSTALLED_APPS=["onceward.integrations.django", "broken"]),
        pytest.raises(ModuleNotFoundError, match="a_missing_library"),
    ):
        run("work", "--until-idle")
