"""A read-only transaction cannot write."""

import pytest

from tests.support import count


async def test_a_write_fails_at_once_and_later_writes_work(async_db, backend, url):
    backend.create("orders")
    attempts = []

    async def write(tx):
        attempts.append(tx)
        await backend.insert(tx, "orders", 1)

    with pytest.raises(Exception, match=backend.refused_write):
        await async_db.run(write, read_only=True)
    assert len(attempts) == 1
    await async_db.run(write)
    assert count(url, "orders") == 1
