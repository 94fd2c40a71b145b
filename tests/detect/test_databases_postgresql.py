"""The PostgreSQL detector, judged on errors that a real server raises."""

import asyncio
import shutil
import socket
import subprocess
from contextlib import closing
from functools import partial
from urllib.parse import urlencode

import asyncpg
import django.db
import psycopg
import psycopg2
import pytest
import sqlalchemy
from django.db.utils import ConnectionHandler

from onceward import detect
from onceward.detect.databases import Fault, postgresql_fault
from onceward.testing import Cut, FaultProxy
from tests.detect.drivers import driver, error_of
from tests.servers import Postgres, free_port
from tests.support import skip_for_missing, wait_until


def run_asyncpg(url, statement):
    async def run():
        connection = await asyncpg.connect(url, timeout=2)
        try:
            await connection.execute(statement, timeout=1)
        finally:
            connection.terminate()

    asyncio.run(run())


def run_libpq(driver, url, statement):
    with closing(driver.connect(url, connect_timeout=2)) as connection:
        connection.cursor().execute(statement)


@pytest.fixture(params=["psycopg", "psycopg2", "asyncpg"])
def failure(request):
    """Run a statement through each driver, and return its error."""
    run = run_asyncpg if request.param == "asyncpg" else partial(run_libpq, driver(request.param))
    return lambda url, statement="select 1": error_of(run, url, statement)


def connecting(url, **options):
    """The verdict on a failed login, which both of libpq's drivers must share."""
    [fault] = {postgresql_fault(error_of(d.connect, url, **options)) for d in (psycopg, psycopg2)}
    return fault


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
def test_postgresql_errors_are_judged_by_code_not_text(postgres, failure, condition, fault):
    statement = f"do $$ begin raise {condition} using message = 'connection refused'; end $$"
    error = failure(postgres.url, statement)
    assert postgresql_fault(error) is fault
    assert detect.postgresql(error) is (fault is not None)
    assert not detect.sqlite(error)


def test_a_terminated_session_is_unavailable(postgres, failure):
    error = failure(postgres.url, "select pg_terminate_backend(pg_backend_pid())")
    assert postgresql_fault(error) is Fault.UNAVAILABLE


@pytest.mark.parametrize("step", [1, 2, 3])
@pytest.mark.parametrize("kind", [Cut.REQUEST_LOST, Cut.REPLY_LOST])
def test_a_cut_while_connecting_or_after_is_unavailable(postgres, failure, kind, step):
    with FaultProxy(postgres.url) as proxy:
        proxy.cut(kind, step=step)
        assert postgresql_fault(failure(proxy.url)) is Fault.UNAVAILABLE


def test_a_refused_or_silent_server_is_unavailable(failure):
    assert postgresql_fault(failure(f"postgresql://127.0.0.1:{free_port()}")) is Fault.UNAVAILABLE
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"postgresql://127.0.0.1:{silent.getsockname()[1]}"
        assert postgresql_fault(failure(url)) is Fault.UNAVAILABLE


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
            assert connecting(server.url, **options) is None
            error = error_of(run_asyncpg, f"{server.url}?{urlencode(options)}", "select 1")
            assert "certificate" in str(error)
            assert postgresql_fault(error) is None


def test_no_driver_retries_a_wrong_password(postgres, failure):
    assert not detect.postgresql(failure(postgres.url.replace("postgres@", "nobody:wrong@")))


def test_a_statement_that_timed_out_is_not_retried(postgres):
    error = error_of(run_asyncpg, postgres.url, "select pg_sleep(2)")
    assert isinstance(error, TimeoutError)
    assert not detect.postgresql(error)


def test_a_socket_error_from_elsewhere_is_not_the_databases():
    assert not detect.postgresql(error_of(socket.create_connection, ("127.0.0.1", free_port())))


DEADLOCK = "do $$ begin raise deadlock_detected; end $$"


@pytest.mark.parametrize("name", ["psycopg", "psycopg2"])
def test_sqlalchemy_is_looked_through(postgres, name):
    url = postgres.url.replace("://", f"+{name}://")
    with sqlalchemy.create_engine(url, poolclass=sqlalchemy.NullPool).connect() as connection:
        assert postgresql_fault(error_of(connection.exec_driver_sql, DEADLOCK)) is Fault.CONFLICT


def test_django_is_looked_through(postgres):
    database = ConnectionHandler({"default": {"ENGINE": "django.db.backends.postgresql"}})[
        "default"
    ]
    with pytest.raises(django.db.OperationalError) as caught, database.wrap_database_errors:
        postgres.execute(DEADLOCK)
    assert postgresql_fault(caught.value) is Fault.CONFLICT
