"""`onceward migrate --sql` prints the schema for someone else to run."""

import sqlite3
from contextlib import closing

import sqlalchemy

import onceward
from tests.support import deliver, query


def test_the_printed_sql_gives_a_working_database(cli, url):
    script = cli("migrate", "--sql", "--db", url).stdout
    if url.startswith("sqlite"):
        with closing(sqlite3.connect(url.removeprefix("sqlite:///"))) as connection:
            connection.executescript(script)
        assert query(url, "pragma journal_mode") == [("wal",)]
    else:
        engine = sqlalchemy.create_engine(url.replace("://", "+psycopg://"))
        with engine.begin() as connection:
            connection.execute(sqlalchemy.text(script))  # As Alembic's op.execute does.
        engine.dispose()
    with onceward.Database(url) as db:
        db.run(lambda tx: tx.enqueue("events", "hello"), once="greeting")
        assert db.migrate() is False
    assert [message.payload for message in deliver(url)] == ["hello"]


def test_printing_needs_no_driver_and_no_database(cli, tmp_path):
    (tmp_path / "psycopg.py").write_text("raise ImportError")
    printed = cli("migrate", "--sql", "--db", "postgresql://", PYTHONPATH=str(tmp_path))
    assert "create table onceward_receipts" in printed.stdout
    assert cli("migrate", "--sql", "--db", "sqlite:///app.db").returncode == 0
    assert not (tmp_path / "app.db").exists()


def test_an_unknown_kind_of_database_prints_no_sql(cli):
    failed = cli("migrate", "--sql", "--db", "oracle://")
    assert (failed.returncode, failed.stdout) == (1, "")
    assert "must look like" in failed.stderr
