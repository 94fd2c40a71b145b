"""Commands that deliver messages until they are stopped."""

import os
import sys
from typing import TYPE_CHECKING, Annotated

import typer

from onceward.cli.database import DB_VARIABLE, DbOption, open_briefly, required
from onceward.errors import ConfigurationError

if TYPE_CHECKING:
    from onceward.worker import Worker

UntilIdle = Annotated[
    bool, typer.Option("--until-idle", help="Exit once nothing is due or running.")
]


def work(
    target: Annotated[
        str, typer.Argument(metavar="MODULE:NAME", help="Where your Worker is, such as app:worker.")
    ],
    db: DbOption = None,
    until_idle: UntilIdle = False,
) -> None:
    """Run your application's worker.

    The worker uses the Database that it was made with. --db sets ONCEWARD_DB for your module.
    """
    if db:
        os.environ[DB_VARIABLE] = db
    worker = _load_worker(target)
    _log_to_stderr()
    worker.run(until_idle=until_idle)


def relay(
    queue: Annotated[str, typer.Argument(help="The queue to deliver, such as mail.")],
    destination: Annotated[str, typer.Argument(help="A URL, such as smtp://127.0.0.1:25.")],
    db: DbOption = None,
    until_idle: UntilIdle = False,
    concurrency: Annotated[int, typer.Option(help="Deliveries at a time.")] = 8,
    rate: Annotated[
        str | None, typer.Option(help="Deliveries a second across all relays, or as 100/m.")
    ] = None,
    lease: Annotated[
        float, typer.Option(help="Seconds until another relay takes over if this one dies.")
    ] = 15,
) -> None:
    """Deliver a queue to a destination."""
    from onceward import Database, Worker

    _log_to_stderr()
    with open_briefly(db) if until_idle else Database(required(db)) as database:
        worker = Worker(database, lease=lease)
        worker.relay(queue, destination, concurrency=concurrency, rate=rate)
        worker.run(until_idle=until_idle)


def _load_worker(target: str) -> "Worker":
    from importlib import import_module

    from onceward import Worker

    module_name, _, name = target.partition(":")
    if not all(part.isidentifier() for part in [*module_name.split("."), name]):
        raise ConfigurationError("Name the worker as MODULE:NAME, such as app:worker.")
    sys.path.insert(0, os.getcwd())
    try:
        module = import_module(module_name)
    except ModuleNotFoundError as error:
        if not f"{module_name}.".startswith(f"{error.name}."):
            raise  # an import inside the application, whose author needs the traceback
        raise ConfigurationError(
            f"There is no module {module_name!r}. Run this from your application's folder."
        ) from None
    if not hasattr(module, name):
        raise ConfigurationError(f"The module {module_name!r} has nothing named {name!r}.")
    worker = getattr(module, name)
    if not isinstance(worker, Worker):
        raise ConfigurationError(f"{target} is a {type(worker).__name__}, not an onceward.Worker.")
    return worker


def _log_to_stderr() -> None:
    """Has no effect on an application that set up logging itself."""
    import logging

    if not logging.getLogger().handlers:
        logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
        logging.getLogger("onceward").setLevel(logging.INFO)
