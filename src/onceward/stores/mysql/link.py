"""PyMySQL's connection, keeping track of what becomes of our transaction.

The function can reach it as `tx.connection`, so the tracking sits below every cursor.
"""

import socket
import ssl
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any

import pymysql
from pymysql.constants import CLIENT, CR, ER, SERVER_STATUS

from onceward.stores.base import State
from onceward.stores.mysql.address import Address
from onceward.stores.watchdog import watch

# A lock wait that timed out, and MySQL's NOWAIT.
LOCK_NOT_GRANTED = (1205, 3572)
# The server undid everything: a snapshot conflict, a full lock table, a deadlock, a lost vote.
ROLLED_BACK = (1020, 1206, 1213, 3101)
_SET_UP = "set completion_type = 0, group_concat_max_len = 1073741824"


def number_of(error: BaseException) -> object:
    return error.args[0] if isinstance(error, pymysql.Error) and error.args else None


class Link(pymysql.connections.Connection):
    expired = False
    packet_limit = 1 << 20
    # None between transactions.
    state: State | None = None
    # The error with which the server rolled the transaction back.
    failure: Exception | None = None
    server_status: int
    _result: Any

    def __init__(self, address: Address) -> None:
        login: dict[str, Any] = address.login
        # With autocommit off, nothing that follows an unnoticed rollback commits on its own.
        super().__init__(
            host=address.host,
            autocommit=False,
            client_flag=CLIENT.MULTI_STATEMENTS,
            init_command=_SET_UP,
            defer_connect=True,
            **login,
        )
        channel = _dial(address)
        # Our own descriptor: the driver may close its one, and the number be reused, at any time.
        self._handle = channel.dup()
        try:
            watch(self, address.timeout)  # The driver's time-out leaves out the handshake.
            self.connect(channel)
            cursor = self.cursor()
            cursor.execute("select @@max_allowed_packet, @@innodb_rollback_on_timeout, version()")
            [(self.packet_limit, self._timeout_undoes_all, version)] = cursor.fetchall()
            self.is_mariadb = "MariaDB" in version
        except BaseException:
            watch(self, None)
            self.close()
            raise
        watch(self, None)

    def query(self, sql: Any, unbuffered: bool = False) -> Any:
        if self.failure:
            raise self.failure
        data = sql.encode(self.encoding, "surrogateescape") if isinstance(sql, str) else sql
        if len(data) + 1 >= self.packet_limit:
            # The server would hang up, which looks like a fault that a replay could mend.
            raise pymysql.OperationalError(
                ER.NET_PACKET_TOO_LARGE,
                f"A statement of {len(data):,} bytes does not fit the server's "
                f"max_allowed_packet of {self.packet_limit:,}. Raise that, or send less.",
            )
        return self._followed(super().query, data, unbuffered)

    def next_result(self, unbuffered: bool = False) -> Any:
        return self._followed(super().next_result, unbuffered)

    def drain(self) -> None:
        """Read what is left of the reply to a procedure or a script. It may end in an error."""
        while self._result and self._result.has_next:
            self.next_result()

    def begin(self) -> None:
        self._end()
        super().begin()

    def commit(self) -> None:
        self._end()
        super().commit()

    def rollback(self) -> None:
        self._end()
        super().rollback()

    def abort(self) -> None:
        with suppress(OSError):
            self._handle.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        self._end()
        self._handle.close()
        with suppress(pymysql.Error):  # Closed already.
            super().close()

    def _end(self) -> None:
        if self.state:
            self.state = State.ENDED

    def _followed(self, action: Callable[..., Any], *args: Any) -> Any:
        if not self.open:  # The driver's own error for this has no number.
            raise pymysql.OperationalError(CR.CR_SERVER_GONE_ERROR, "The connection was lost.")
        try:
            result = action(*args)
        except pymysql.Error as error:
            if self.state is State.OPEN:
                self._look_after(error)
            raise
        except BaseException:
            self.abort()  # Half a reply may be unread, and would be taken for the next one.
            raise
        if self.state is State.OPEN and not self._in_transaction():
            self.state = State.ENDED
        return result

    def _look_after(self, error: pymysql.Error) -> None:
        """An error does not say whether the transaction lives, but the next reply does."""
        with suppress(pymysql.Error):
            super().query("do 0")
        if self._in_transaction() and number_of(error) != ER.LOCK_DEADLOCK:
            return
        timed_out = self._timeout_undoes_all and number_of(error) in LOCK_NOT_GRANTED
        if timed_out or number_of(error) in ROLLED_BACK:
            self.state, self.failure = State.FAILED, error
        else:
            self.state = State.ENDED  # DDL commits what came before it, even when it fails.

    def _in_transaction(self) -> bool:
        return bool(self.server_status & SERVER_STATUS.SERVER_STATUS_IN_TRANS)

    def _create_ssl_ctx(self, given: ssl.SSLContext | dict[str, Any]) -> ssl.SSLContext:
        # For ssl_mode=preferred the driver would load every root certificate, to use none.
        return given or _unverified()  # type: ignore[return-value]


@cache
def _unverified() -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False
    context.verify_mode = ssl.CERT_NONE
    return context


def _dial(address: Address) -> socket.socket:
    channel = None
    try:
        if address.unix_socket:
            channel = socket.socket(socket.AF_UNIX)
            channel.settimeout(address.timeout)
            channel.connect(address.unix_socket)
        else:
            channel = socket.create_connection((address.host, address.port), address.timeout)
            channel.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            channel.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    except OSError as error:
        if channel:
            channel.close()
        place = address.unix_socket or f"{address.host}:{address.port}"
        raise pymysql.OperationalError(
            CR.CR_CONN_HOST_ERROR, f"Can't connect to MySQL server on {place} ({error})"
        ) from error
    channel.settimeout(None)
    return channel
