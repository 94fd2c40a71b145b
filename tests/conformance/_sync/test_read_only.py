# Generated from ../_async/test_read_only.py by scripts/generate_sync.py.
"""A read-only transaction cannot write."""

import pytest

from tests.support import count


def test_a_write_fails_at_once_and_later_writes_work(db, backend, url):
    backend.create("orders")
    attempts = []

    def write(tx):
        attempts.append(tx)
        backend.insert(tx, "orders", 1)

    with pytest.raises(Exception, match=backend.refused_write):
        db.run(write, read_only=True)
    assert len(attempts) == 1
    db.run(write)
    assert count(url, "orders") == 1
