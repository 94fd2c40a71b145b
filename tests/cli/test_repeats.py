"""An option that takes one value is refused when it is given twice."""

import pytest
import typer
from typer.testing import CliRunner

from onceward.cli import app


def single_valued(command, path=()):
    for name, inner in getattr(command, "commands", {}).items():
        yield from single_valued(inner, (*path, name))
    for option in command.params:
        if option.param_type_name == "option" and not (option.is_flag or option.multiple):
            yield path, option.opts[0]


def test_in_every_command():
    options = list(single_valued(typer.main.get_command(app)))
    assert (("dead", "drop"), "--error") in options
    for path, name in options:
        result = CliRunner().invoke(app, [*path, name, "secret", f"{name}=secret"])
        assert (result.exit_code, f"{name} takes one value" in result.output) == (2, True), path
        assert "secret" not in result.output


def test_flags_and_lists_may_repeat(db, url):
    words = ["retry-now", "events", "--id", "a", "--id", "b", "--db", url]
    assert "takes one value" not in CliRunner().invoke(app, words).output
    words = ["dead", "list", "events", "--json", "--json", "--db", url]
    assert CliRunner().invoke(app, words).exit_code == 0


@pytest.mark.parametrize("option", ["--database", "--settings"])
def test_in_a_management_command(option):
    from django.core.management import CommandError

    from onceward.integrations.django.management.commands.onceward_relay import Command

    parser = Command().create_parser("manage.py", "onceward_relay")
    for value in ("default", "other"):
        parsed = parser.parse_args(["mail", "stdout:", option, value])
        assert getattr(parsed, option[2:]) == value
    with pytest.raises(CommandError, match=f"{option}: takes one value"):
        parser.parse_args(["mail", "stdout:", option, "default", f"{option}=other"])
