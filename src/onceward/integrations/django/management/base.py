"""`manage.py onceward_COMMAND`: the `onceward` command itself, on a database of the settings.

Django parses its own options and `--database`. All other words go to the CLI as they are.
"""

from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterator
from contextlib import ExitStack, redirect_stderr, redirect_stdout
from contextvars import copy_context
from functools import partial
from typing import Any

import typer
from django.conf import settings
from django.core.management import BaseCommand, CommandError
from django.db import DEFAULT_DB_ALIAS

from onceward.cli import app, workers
from onceward.cli.database import from_command_line
from onceward.cli.failures import explain, reword
from onceward.integrations.django import worker
from onceward.integrations.django.advice import for_manage_py
from onceward.integrations.django.management.reloading import watch_code
from onceward.integrations.django.management.repeats import refuse_repeats
from onceward.integrations.django.store import DjangoStore

_EPILOG = """\b
Django's options, such as --settings, apply too, and:
  --database ALIAS  One of DATABASES.  [default: default]"""
_WORK_HELP = """Run the handlers in the `workers` module of each installed app, and their tasks.

With MODULE:NAME, run that Worker instead, on the database that it was made with.
"""
_WORK_EPILOG = "\n  --noreload        With DEBUG on, do not restart when the code changes."


def command_for(name: str) -> type:
    """Django finds each command in a module of its own."""
    return type("Command", (_Command,), {"name": name})


class _Command(BaseCommand):  # type: ignore[misc]
    name: str
    _from_shell = False

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        # The keywords that `call_command` accepts besides Django's.
        self.stealth_options = tuple(
            name[2:].replace("-", "_")
            for command in _leaves(_copy_of(self.name))
            for param in command.params
            for name in param.opts
            if name.startswith("--")
        )

    def create_parser(self, prog_name: str, subcommand: str, **kwargs: Any) -> ArgumentParser:
        parser: ArgumentParser = super().create_parser(
            prog_name, subcommand, add_help=False, allow_abbrev=False, **kwargs
        )
        refuse_repeats(parser)
        vars(parser)["parse_args"] = partial(_parse_leaving_the_rest, parser)
        return parser

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("--database")
        parser.add_argument("--noreload", action="store_true")

    def print_help(self, prog_name: str, subcommand: str) -> None:
        self.run_from_argv([prog_name, subcommand, "--help"])

    def run_from_argv(self, argv: list[str]) -> None:
        self._from_shell = True
        super().run_from_argv(argv)

    def handle(self, *words: str, **options: Any) -> None:
        keywords = {name: options[name] for name in self.stealth_options if name in options}
        end = words.index("--") if "--" in words else len(words)
        words = (*words[:end], *_as_words(keywords), *words[end:])
        with ExitStack() as stack:
            for name, redirect in ("stdout", redirect_stdout), ("stderr", redirect_stderr):
                if options.get(name):
                    stack.enter_context(redirect(options[name]))
            copy_context().run(self._run, words, options)

    def _run(self, words: tuple[str, ...], options: dict[str, Any]) -> None:
        reword.set(partial(for_manage_py, options["database"] or DEFAULT_DB_ALIAS))
        from_command_line.set(self._from_shell)
        if self._from_shell and settings.DEBUG and not options["noreload"]:
            workers.watch_code.set(watch_code)
        cli = _copy_of(self.name)
        for command in _leaves(cli):
            if command.takes_database:
                command.callback = partial(_call, command, command.callback, options["database"])
        color = False if options["no_color"] else options["force_color"] or None
        try:
            program = f"manage.py onceward_{self.name.replace('-', '_')}"
            status = cli.main(words, program, standalone_mode=self._from_shell, color=color)
        except Exception as error:
            # By its method, since each release of Typer keeps the class somewhere else.
            if not hasattr(error, "format_message"):
                raise
            raise CommandError(error.format_message(), returncode=2) from None
        if status:
            raise CommandError(f"The command ended with status {status}.", returncode=status)


def _copy_of(name: str) -> Any:
    """The CLI's command, without the options that the settings replace."""
    cli = typer.main.get_command(app).commands[name]  # type: ignore[attr-defined]
    cli.epilog = _EPILOG
    for command in _leaves(cli):
        if not command.takes_database:
            continue
        command.params = [p for p in command.params if p.name not in ("db", "onceward_schema")]
        command.epilog = _EPILOG
    if name == "work":
        cli.help, cli.epilog = _WORK_HELP, _EPILOG + _WORK_EPILOG
        [target] = [param for param in cli.params if param.name == "target"]
        target.required, target.default = False, None
    return cli


def _leaves(command: Any) -> Iterator[Any]:
    if hasattr(command, "commands"):
        for inner in command.commands.values():
            yield from _leaves(inner)
    else:
        yield command


def _call(command: Any, callback: Callable[..., None], alias: str | None, /, **values: Any) -> None:
    try:
        if command.name != "work":
            values["db"] = DjangoStore(alias or DEFAULT_DB_ALIAS)
        elif values["target"] is None:
            values["target"] = worker(alias)
        elif alias:
            raise typer.BadParameter("A Worker that you name has its database. Drop --database.")
        callback(**values)
    except Exception as error:
        if (text := explain(error)) is None:
            raise
        raise CommandError(text, returncode=command.exit_code) from error


def _parse_leaving_the_rest(parser: ArgumentParser, args: list[str]) -> Namespace:
    end = args.index("--") if "--" in args else len(args)
    options, rest = parser.parse_known_args(args[:end])
    options.args = [*rest, *args[end:]]
    return options


def _as_words(keywords: dict[str, Any]) -> Iterator[str]:
    for name, given in keywords.items():
        option = f"--{name.replace('_', '-')}"
        for value in given if isinstance(given, list | tuple) else [given]:
            if value is not None and value is not False:
                yield option if value is True else f"{option}={value}"
