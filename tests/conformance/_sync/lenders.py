# Generated from ../_async/lenders.py by scripts/generate_sync.py.
"""The application's own transactions, on the kind of connection that a pair stands for."""

import inspect
import time
from contextlib import contextmanager

import pytest
from sqlalchemy import text

from onceward.runtime.concurrency import settle
from tests.conformance.connections import Session, driver_transaction
from tests.pairs import Django, SqlAlchemy


class Lenders:
    def __init__(self, db, pair, backend):
        self._db, self._pair, self._backend = db, pair, backend

    @contextmanager
    def transaction(self):
        if isinstance(self._pair, Django):
            from django.db import connections, transaction

            with transaction.atomic(using=self._db._store._alias):
                yield connections[self._db._store._alias]
        elif isinstance(self._pair, SqlAlchemy):
            with Session(self._db._store._given) as session:
                yield session
                session.commit()
        else:
            with driver_transaction(self._backend) as connection:
                yield connection

    def within(self, tx):
        """What the function of one of our transactions would join."""
        if isinstance(self._pair, Django):
            from django.db import connections

            return connections[self._db._store._alias]
        if isinstance(self._pair, SqlAlchemy):
            return tx.session
        if inspect.iscoroutinefunction(self.execute) and self._pair.store != "postgresql":
            pytest.skip("`tx.connection` is a sync driver's")
        return tx.connection

    @classmethod
    def insert(cls, connection, number):
        if hasattr(connection, "start_transaction"):
            orders = connection.client.get_default_database().orders
            orders.insert_one({"n": number, "turn": time.time_ns()}, session=connection)
        else:
            cls.execute(connection, f"insert into orders values ({number}, {time.time_ns()})")

    @staticmethod
    def execute(connection, sql):
        if isinstance(connection, Session):
            connection.execute(text(sql))
        else:
            settle(connection.cursor().execute(sql))
