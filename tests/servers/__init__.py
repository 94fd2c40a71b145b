"""Throw-away servers on loopback, for tests and benchmarks."""

from tests.servers.common import MissingServer, free_port
from tests.servers.postgres import Postgres

__all__ = ["MissingServer", "Postgres", "free_port"]
