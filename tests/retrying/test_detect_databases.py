"""Detectors, judged on errors that real databases raise."""

import shutil
import socket
import sqlite3
import subprocess
from contextlib import closing

import psycopg
import pytest

from onceward import OutcomeUnknown, detect
from onceward.detect.databases import Fault, postgresql_fault, sqlite_fault
from onceward.testing import Cut, FaultProxy
from tests.servers import Postgres, free_port
from tests.support import skip_for_missing, wait_until


def error_of(fn, *args, **kwargs):
    with pytest.raises((psycopg.Error, sqlite3.Error)) as caught:
        fn(*args, **kwargs)
    return caught.value


def connecting(url, **options):
    return postgresql_fault(error_of(psycopg.connect, url, **options))


@pytest.mark.parametrize(
    ("condition", "fault"),
    [
        ("serialization_failure", Fault.CONFLICT),
        ("deadlock_detected", Fault.CONFLICT),
        ("lock_not_available", Fault.CONFLICT),
        ("read_only_sql_transaction", Fault.UNAVAILABLE),
        ("unique_violation", None),
        ("query_canceled", None),
        ("protocol_violation", None),
        ("statement_completion_unknown", None),
        ("transaction_resolution_unknown", None),
    ],
)
def test_postgresql_errors_are_judged_by_code_not_text(postgres, condition, fault):
    statement = f"do $$ begin raise {condition} using message = 'connection refused'; end $$"
    error = error_of(postgres.execute, statement)
    assert postgresql_fault(error) is fault
    assert detect.postgresql(error) is (fault is not None)
    assert not detect.sqlite(error)


def test_a_terminated_session_is_unavailable(postgres):
    error = error_of(postgres.execute, "select pg_terminate_backend(pg_backend_pid())")
    assert postgresql_fault(error) is Fault.UNAVAILABLE


@pytest.mark.parametrize("step", [1, 2, 3])
@pytest.mark.parametrize("kind", [Cut.REQUEST_LOST, Cut.REPLY_LOST])
def test_a_cut_while_connecting_or_after_is_unavailable(postgres, kind, step):
    def query(url):
        with psycopg.connect(url) as connection:
            connection.execute("select 1")

    with FaultProxy(postgres.url) as proxy:
        proxy.cut(kind, step=step)
        assert postgresql_fault(error_of(query, proxy.url)) is Fault.UNAVAILABLE


def test_a_refused_or_silent_server_is_unavailable():
    assert connecting(f"postgresql://127.0.0.1:{free_port()}") is Fault.UNAVAILABLE
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"postgresql://127.0.0.1:{silent.getsockname()[1]}"
        assert connecting(url, connect_timeout=2) is Fault.UNAVAILABLE


@pytest.mark.parametrize(
    "options",
    [
        {"user": "nobody", "password": "wrong"},
        {"user": "nobody"},
        {"dbname": "too many clients"},
        {"replication": "true", "user": "nobody"},  # no line in pg_hba.conf
        {"sslmode": "require"},
        {"sslmode": "misspelt"},
    ],
    ids=str,
)
def test_a_login_that_cannot_succeed_is_not_retried(postgres, options):
    assert connecting(postgres.url, **options) is None


def test_a_wrong_password_is_not_hidden_by_another_host_being_down(postgres):
    hosts = f"127.0.0.1:{postgres.port},127.0.0.1:{free_port()}"
    assert connecting(f"postgresql://nobody:wrong@{hosts}/postgres") is None


@pytest.mark.usefixtures("postgres")  # skips if it is not installed
def test_a_full_or_recovering_server_is_unavailable():
    with Postgres(max_connections=1, superuser_reserved_connections=0) as server:
        with closing(psycopg.connect(server.url)):
            assert connecting(server.url) is Fault.UNAVAILABLE
        server.crash()
        server.settings["hot_standby"] = "off"
        (server.data / "standby.signal").touch()
        server.start()
        wait_until(lambda: "the database system is" in str(error_of(psycopg.connect, server.url)))
        assert connecting(server.url) is Fault.UNAVAILABLE


@pytest.mark.usefixtures("postgres")
def test_a_bad_certificate_is_not_retried():
    if not shutil.which("openssl"):
        skip_for_missing("openssl is not installed: run `apt-get install openssl`.")
    with Postgres() as server:
        for name in "server", "stranger":
            files = f"-keyout {name}.key -out {name}.crt"
            command = f"openssl req -x509 -newkey rsa:2048 -nodes -subj /CN={name} {files}"
            subprocess.run(command.split(), cwd=server.data, user=server.owner, check=True)
        server.settings["ssl"] = "on"
        server.restart()
        for mode, trusted in ("verify-ca", "stranger.crt"), ("verify-full", "server.crt"):
            options = {"sslmode": mode, "sslrootcert": str(server.data / trusted)}
            error = error_of(psycopg.connect, server.url, **options)
            assert "certificate" in str(error)
            assert postgresql_fault(error) is None


@pytest.fixture
def two_connections(tmp_path):
    def connect():
        return closing(sqlite3.connect(tmp_path / "db", timeout=0, isolation_level=None))

    with connect() as first, connect() as second:
        first.executescript("pragma journal_mode = wal; create table t (x)")
        yield first, second


@pytest.fixture
def busy(two_connections):
    first, second = two_connections
    first.execute("begin immediate")
    return error_of(second.execute, "begin immediate")


def test_a_busy_sqlite_is_a_conflict(busy):
    assert sqlite_fault(busy) is Fault.CONFLICT
    assert detect.sqlite(busy)
    assert not detect.postgresql(busy)


def test_a_stale_sqlite_snapshot_is_a_conflict(two_connections):
    first, second = two_connections
    first.executescript("begin; select * from t")
    second.execute("insert into t values (1)")
    assert sqlite_fault(error_of(first.execute, "insert into t values (2)")) is Fault.CONFLICT


def test_sqlite_errors_are_judged_by_code_not_text(two_connections):
    error = error_of(two_connections[0].execute, "select * from [database is locked]")
    assert sqlite_fault(error) is None


@pytest.mark.parametrize("link", ["__cause__", "orig"])
def test_a_wrapped_error_is_found_unless_its_outcome_is_unknown(busy, link):
    wrapper, unknown = RuntimeError(), OutcomeUnknown("token")
    setattr(wrapper, link, busy)
    setattr(unknown, link, busy)
    assert (sqlite_fault(wrapper), sqlite_fault(unknown)) == (Fault.CONFLICT, None)
