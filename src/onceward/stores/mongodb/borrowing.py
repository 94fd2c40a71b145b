"""Joining a MongoDB session that the application started."""

from importlib import import_module
from typing import Any

from onceward.errors import ConfigurationError, TransactionError
from onceward.stores.borrowing import Borrowing, Driver, SavepointSql
from onceward.stores.dialect import Step


class _Session(Driver):
    def __init__(self, session: str, form: str) -> None:
        super().__init__(session)
        self._statements = f"onceward.stores.mongodb.{form}.statements"
        self.is_async = form == "_async"

    def execute(self, raw: Any, step: Step) -> Any:
        return import_module(self._statements).run_joined(raw, step)

    def owner(self, raw: Any) -> object:
        return raw.client


class MongoBorrowing(Borrowing):
    drivers = (
        _Session("pymongo.synchronous.client_session.ClientSession", "_sync"),
        _Session("pymongo.asynchronous.client_session.AsyncClientSession", "_async"),
    )
    savepoint = SavepointSql(None, None, None, None)  # See `release_once`.

    def check_joinable(self, raw: Any, execute: object) -> None:
        if not raw.in_transaction:
            raise TransactionError(
                "This session has no transaction to join. Start one first, or use db.run."
            )
        if raw.client.get_default_database("admin").name == "admin":
            raise ConfigurationError(
                "join enqueues in the database that the client's URL names. "
                "Write mongodb://host/name."
            )
