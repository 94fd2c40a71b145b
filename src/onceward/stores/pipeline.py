"""Sends our statements to PostgreSQL in one round trip, through libpq's pipeline mode.

psycopg's own `pipeline()` costs more than the round trips it saves on a nearby server. These
generators yield what to wait for, so one copy serves threads and event loops.
"""

from collections.abc import Sequence
from functools import lru_cache
from itertools import accumulate, count
from typing import Any

import psycopg
from psycopg import pq
from psycopg._preparing import PrepareManager
from psycopg.abc import PQGen
from psycopg.adapt import Transformer
from psycopg.errors import error_from_result
from psycopg.pq.abc import PGresult
from psycopg.waiting import Ready, Wait

from onceward.stores.arrays import array_encoders
from onceward.stores.base import Call, Mode, Refused, Rows
from onceward.stores.dialect import load_dialect
from onceward.stores.lending import transaction_settings

_STATEMENTS = {name: sql.encode() for name, sql in load_dialect("postgresql").statements.items()}
_ARRAYS = {name: array_encoders(sql.decode()) for name, sql in _STATEMENTS.items()}
_FAILED = (pq.ExecStatus.FATAL_ERROR, pq.ExecStatus.PIPELINE_ABORTED)
_SYNC = pq.ExecStatus.PIPELINE_SYNC


class _SharedCache(PrepareManager):
    """After DDL or a rollback, psycopg deallocates every prepared statement, ours among them."""

    def __init__(self, ours: dict[str, bytes]) -> None:
        super().__init__()
        self._ours = ours

    def clear(self) -> bool:
        if deallocates := super().clear():
            self._ours.clear()
        return deallocates


class Pipeline:
    def __init__(self, connection: psycopg.BaseConnection[Any]) -> None:
        self._pgconn = connection.pgconn
        # Not the connection's adapters: the user may have changed how types load.
        self._loader = Transformer()
        self._prepared: dict[str, bytes] = {}
        connection._prepared = _SharedCache(self._prepared)
        self._numbers = count()
        self.prepare = False

    def script(self, sql: bytes) -> PQGen[None]:
        self._pgconn.send_query(sql)
        results: list[PGresult] = []
        yield from self._receive(results, pipelined=False)
        self._raise_first_error(results)

    def run(self, calls: Sequence[Call]) -> PQGen[list[Rows]]:
        pgconn = self._pgconn
        pgconn.enter_pipeline_mode()
        new: dict[str, bytes] = {}
        results: list[PGresult] = []
        # A statement that is prepared first has two results, and the second holds the rows.
        positions = list(accumulate(self._send(call, new) for call in calls))
        pgconn.pipeline_sync()
        yield from self._receive(results, pipelined=True)
        self._raise_first_error(results)
        self._prepared |= new
        return [self._rows(results[position - 1]) for position in positions]

    def commit(self, calls: Sequence[Call], after: Sequence[Call]) -> PQGen[None]:
        pgconn = self._pgconn
        pgconn.enter_pipeline_mode()
        new: dict[str, bytes] = {}
        results: list[PGresult] = []
        commit = sum([self._send(call, new) for call in calls])
        pgconn.send_query_params(b"COMMIT", None)
        for call in after:
            self._send(call, new)
        pgconn.pipeline_sync()
        yield from self._receive(results, pipelined=True)
        if len(results) <= commit or results[commit].command_status != b"COMMIT":
            self._raise_first_error(results)
            raise psycopg.errors.InFailedSqlTransaction("The server rolled the transaction back.")
        if results[-1].status not in _FAILED:
            self._prepared |= new

    def _send(self, call: Call, new: dict[str, bytes]) -> int:
        """Queue a statement, and return how many results it will give."""
        name = call[0]
        values: list[bytes | None] = []
        formats = []
        for number, param in enumerate(call[1:], 1):
            kind = type(param)
            binary = 0
            if kind is str:
                param = param.encode()
            elif kind is bytes:
                binary = 1
            elif kind is list:
                param, binary = _ARRAYS[name][number](param)
            elif param is not None:
                param = str(param).encode()
            values.append(param)
            formats.append(binary)
        if not self.prepare:
            self._pgconn.send_query_params(_STATEMENTS[name], values, None, formats, 1)
            return 1
        results = 1
        prepared = self._prepared.get(name) or new.get(name)
        if prepared is None:
            prepared = new[name] = f"onceward_{name}_{next(self._numbers)}".encode()
            self._pgconn.send_prepare(prepared, _STATEMENTS[name])
            results = 2
        self._pgconn.send_query_prepared(prepared, values, formats, 1)
        return results

    def _receive(self, results: list[PGresult], *, pipelined: bool) -> PQGen[None]:
        pgconn = self._pgconn
        while pgconn.flush():
            # The server stops reading once its own replies have nowhere to go.
            if (yield Wait.RW) & Ready.R:
                pgconn.consume_input()
        while True:
            while pgconn.is_busy():
                if (yield Wait.R):
                    pgconn.consume_input()
            result = pgconn.get_result()
            if result is None:
                if not pipelined:
                    return
                if pgconn.status == pq.ConnStatus.BAD:
                    raise psycopg.OperationalError("the connection is lost")
            elif result.status == _SYNC:
                pgconn.exit_pipeline_mode()
                return
            else:
                results.append(result)

    def _raise_first_error(self, results: list[PGresult]) -> None:
        for result in results:
            if result.status in _FAILED:
                error = error_from_result(result)
                if error.sqlstate == "OW001":
                    raise Refused
                if error.sqlstate in ("08007", "40003"):
                    self._pgconn.finish()  # The outcome is in doubt, as if the reply were lost.
                if error.sqlstate == "26000":
                    # Something deallocated our statements unannounced, and may do so again.
                    self.prepare = False
                raise error

    def _rows(self, result: PGresult) -> Rows:
        if not result.ntuples:
            return []
        self._loader.set_pgresult(result)
        rows = self._loader.load_rows(0, result.ntuples, tuple)
        self._loader.set_pgresult(None)
        return rows


@lru_cache(256)
def begin_script(mode: Mode) -> bytes:
    """BEGIN and its settings, with `%b` standing for the session's tag."""
    return "; ".join(["BEGIN", *transaction_settings(mode, "%b")]).encode()
