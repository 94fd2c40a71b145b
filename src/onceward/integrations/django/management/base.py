"""Runs one of the `onceward` commands on a database from Django's settings."""

from argparse import SUPPRESS, ArgumentParser
from collections.abc import Callable
from inspect import signature
from typing import Any

from django.core.management import BaseCommand, CommandError
from django.db import DEFAULT_DB_ALIAS

from onceward.errors import OncewardError
from onceward.integrations.django.store import DjangoStore


class CliCommand(BaseCommand):  # type: ignore[misc]
    command: Callable[..., None]

    def add_database(self, parser: ArgumentParser) -> None:
        parser.add_argument("--database", default=DEFAULT_DB_ALIAS, help="An alias in DATABASES.")

    def add_until_idle(self, parser: ArgumentParser) -> None:
        parser.add_argument(
            "--until-idle", action="store_true", help="Exit once nothing is due or running."
        )

    def add_number(self, parser: ArgumentParser, name: str, kind: type, help: str) -> None:
        parser.add_argument(name, type=kind, default=SUPPRESS, help=help)  # The CLI's default.

    def handle(self, **options: Any) -> None:
        command = type(self).command
        arguments = {name: options[name] for name in signature(command).parameters.keys() & options}
        try:
            if "database" in options:
                arguments["db"] = DjangoStore(options["database"])
            command(**arguments)
        except OncewardError as error:
            raise CommandError(error) from error
