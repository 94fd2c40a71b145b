import pytest
import sqlalchemy

import onceward
from tests.support import count, query


@pytest.mark.parametrize("driver", ["psycopg", "psycopg2"])
def test_a_connection_that_died_in_the_engines_pool_costs_no_attempt(postgres_url, driver):
    engine = sqlalchemy.create_engine(postgres_url.replace("://", f"+{driver}://"))
    db = onceward.Database(engine, retry=onceward.retry(on=(), attempts=1))
    db.migrate()
    db.run(lambda tx: tx.enqueue("events", 1))
    query(
        postgres_url,
        "select pg_terminate_backend(pid, 5000) from pg_stat_activity "
        "where datname = current_database() and pid <> pg_backend_pid()",
    )
    db.run(lambda tx: tx.enqueue("events", 2))
    engine.dispose()
    assert count(postgres_url, "onceward_messages") == 2
