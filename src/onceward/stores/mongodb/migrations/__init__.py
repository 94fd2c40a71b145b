"""MongoDB's migrations. The `STEPS` of each are database commands, which must be safe to repeat."""

import json
from collections.abc import Iterator
from importlib import import_module
from types import ModuleType
from typing import Any, Protocol

from onceward.errors import ConfigurationError
from onceward.stores.calls import Call, calls_of
from onceward.stores.migrations import LATEST, Migrations, numbered_files

Command = dict[str, Any]


class Steps(Protocol):
    def run_step(self, command: Command) -> Call[None]: ...

    def record_migration(self, version: int, oldest_worker: int) -> Call[None]: ...


_steps = calls_of(Steps)


def collection(table: str, *indexes: Command) -> Command:
    name = f"onceward_{table}"
    return {"createIndexes": name, "indexes": list(indexes)} if indexes else {"create": name}


def index(*fields: str, **options: Any) -> Command:
    name = "_".join(f"{field}_1" for field in fields)
    return {"key": dict.fromkeys(fields, 1), "name": name, **options}


class MongoMigrations(Migrations):
    def calls(self, start: int, end: int) -> list[Call[None]]:
        """The records come last: a transaction cannot write to a collection newer than itself."""
        oldest = {n: getattr(file, "OLDEST_WORKER", 1) for n, file in _files(start, end).items()}
        records = [_steps.record_migration(n, oldest.get(n, 1)) for n in range(start + 1, end + 1)]
        return [*map(_steps.run_step, self._commands(start, end)), *records]

    def printed(self, start: int, end: int) -> list[str]:
        raise ConfigurationError("MongoDB has no SQL to print. Run `onceward migrate` on it.")

    def objects(self) -> dict[str, str | None]:
        objects: dict[str, str | None] = {}
        for command in self._commands(0, LATEST):
            if name := command.get("create") or command.get("createIndexes"):
                objects[name] = None
            for options in map(dict, command.get("indexes", ())):
                arguments = f"{json.dumps(options.pop('key'))}, {json.dumps(options)}"
                objects[f"{name}.{options['name']}"] = f"db.{name}.createIndex({arguments})"
        return objects

    def _commands(self, start: int, end: int) -> Iterator[Command]:
        for file in _files(start, end).values():
            yield from file.STEPS


def _files(start: int, end: int) -> dict[int, ModuleType]:
    return {
        version: import_module(f"{__name__}.{file.name.removesuffix('.py')}")
        for version, file in sorted(numbered_files("mongodb").items())
        if start < version <= end
    }
