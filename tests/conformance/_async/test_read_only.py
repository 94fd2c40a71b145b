"""A read-only transaction cannot write."""

import pytest

from tests.support import count, query


async def test_a_write_fails_at_once_and_later_writes_work(async_db, url):
    query(url, "create table orders (id integer)")
    attempts = []

    async def write(tx):
        attempts.append(tx)
        await tx.execute("insert into orders values (1)")

    with pytest.raises(Exception, match=r"read-?only"):
        await async_db.run(write, read_only=True)
    assert len(attempts) == 1
    await async_db.run(write)
    assert count(url, "orders") == 1
