"""What the function sets on its session cannot lose or redirect messages."""

import os

import pytest

import onceward
from tests.support import count

pytestmark = pytest.mark.skipif(
    not os.environ.get("ONCEWARD_TEST_MSSQL"), reason="ONCEWARD_TEST_MSSQL names no server"
)


@pytest.fixture
def url(server_of):
    url = server_of("mssql").create_database()
    yield url
    server_of("mssql").drop_database(url)


def test_rowcount_cuts_no_batch_short_and_use_is_refused(db, url):
    def work(tx):
        tx.execute("set rowcount 2")
        tx.enqueue_many("events", range(5))

    db.run(work)
    assert count(url, "onceward_messages") == 5
    with pytest.raises(onceward.TransactionError, match="another database"):
        db.run(lambda tx: tx.execute("select 1; use master"))
