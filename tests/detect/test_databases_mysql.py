"""The MySQL detector, judged on errors that a real MariaDB server raises through each driver."""

import subprocess
from contextlib import closing

import pytest

from onceward.detect.databases import Fault, mysql, mysql_fault
from tests.detect.drivers import driver, error_of
from tests.servers import MissingServer, free_port
from tests.servers.mariadb import MariaDB
from tests.support import skip_for_missing


@pytest.fixture(scope="module")
def certificates(tmp_path_factory):
    folder = tmp_path_factory.mktemp("certificates")
    for name in "server", "stranger":
        files = f"-keyout {name}.key -out {name}.crt"
        command = f"openssl req -x509 -newkey rsa:2048 -nodes -subj /CN={name} {files}"
        subprocess.run(command.split(), cwd=folder, check=True)
    return folder


@pytest.fixture(scope="module")
def server(certificates):
    try:
        server = MariaDB(ssl_cert=certificates / "server.crt", ssl_key=certificates / "server.key")
    except MissingServer as missing:
        skip_for_missing(str(missing))
    with server:
        server.execute("create database shop")
        server.execute("create table shop.stock (id int primary key) select 1 as id")
        server.execute("create user clerk@localhost identified by 'right'")
        server.execute("grant all on shop.* to clerk@localhost")
        yield server


@pytest.fixture(params=["pymysql", "MySQLdb", "mysql.connector", "mysql.connector:pure"])
def connect(request, server):
    name, _, pure = request.param.partition(":")
    defaults = {"host": "127.0.0.1", "port": server.port, "user": "clerk", "password": "right"}
    defaults |= {"database": "shop"} | ({"use_pure": True} if pure else {})

    def connect(trust=None, **options):
        if trust and name == "MySQLdb":
            options |= {"ssl": {"ca": trust}, "ssl_mode": "VERIFY_IDENTITY"}
        elif trust:
            options |= {"ssl_ca": trust, "ssl_verify_cert": True}
        return closing(driver(name).connect(**defaults | options))

    if name == "MySQLdb":
        pytest.importorskip(name, reason="mysqlclient needs a compiler: install it yourself.")
    return connect


def fault_of(connection, statement):
    return mysql_fault(error_of(connection.cursor().execute, statement))


@pytest.mark.parametrize(
    ("number", "fault"),
    [(1213, Fault.CONFLICT), (1040, Fault.UNAVAILABLE), (1062, None), (1180, None), (1290, None)],
)
def test_errors_are_judged_by_number_not_text(connect, number, fault):
    signal = f"signal sqlstate 'HY000' set mysql_errno = {number}, message_text = 'Deadlock found'"
    with connect() as connection:
        assert fault_of(connection, signal) is fault


def test_a_locked_row_is_a_conflict(connect):
    with connect() as first, connect() as second:
        first.cursor().execute("delete from stock")
        assert (
            fault_of(second, "set statement innodb_lock_wait_timeout = 0 for delete from stock")
            is Fault.CONFLICT
        )


def test_a_demoted_primary_is_unavailable(server, connect):
    server.execute("set global read_only = on")
    try:
        with connect() as connection:
            assert fault_of(connection, "delete from stock") is Fault.UNAVAILABLE
    finally:
        server.execute("set global read_only = off")


def test_a_killed_session_or_closed_port_is_unavailable(connect):
    with connect() as connection:
        assert fault_of(connection, "kill connection_id()") is Fault.UNAVAILABLE
    assert mysql_fault(error_of(connect, port=free_port())) is Fault.UNAVAILABLE


def test_a_crashed_server_is_unavailable_and_keeps_its_data(server, connect):
    with connect() as connection:
        cursor = connection.cursor()
        server.crash()
        error = error_of(cursor.execute, "select 1")
        server.restart()
    assert mysql_fault(error) is Fault.UNAVAILABLE, repr(error)
    assert server.execute("select id from shop.stock") == [(1,)]


@pytest.mark.parametrize("options", [{"password": "wrong"}, {"database": "absent"}], ids=str)
def test_a_login_that_cannot_succeed_is_not_retried(connect, options):
    error = error_of(connect, **options)
    assert "Access denied" in str(error)
    assert not mysql(error)


def test_a_bad_certificate_is_not_retried(connect, certificates):
    error = error_of(connect, trust=str(certificates / "stranger.crt"))
    assert "certificate" in str(error)
    assert not mysql(error)


def test_the_test_server_drops_a_database_that_is_in_use(server, connect):
    url = server.create_database()
    name = url.rpartition("/")[2]
    server.execute(f"create table {name}.t (x int)")
    with connect(user="root", password="", database=name) as connection:
        connection.cursor().execute("insert into t values (1)")
        server.drop_database(url)
    assert (name,) not in server.execute("show databases")
