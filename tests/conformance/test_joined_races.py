"""Two requests with one key, each in a transaction of its own."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

import onceward
from onceward import join
from tests.conformance._sync.lenders import Lenders
from tests.pairs import Django


@pytest.mark.parametrize("first_commits", [True, False])
def test_two_requests_at_once_apply_once(db, pair, backend, first_commits):
    backend.create("orders")
    lenders, second_began = Lenders(db, pair, backend), threading.Event()

    def place(connection, number):
        lenders.insert(connection, number)
        return number

    def request():
        with lenders.transaction() as connection:
            if pair.store == "mysql":  # Its snapshot is now older than the first one's commit.
                lenders.execute(connection, "select * from orders")
            second_began.set()
            return join(connection).once("key", place, 2, fingerprint="same")

    def second():
        try:
            # MongoDB does not wait for the first: it raises a conflict, for the caller to retry.
            return onceward.retry(on=onceward.detect.mongodb, attempts=None).call(request)
        finally:
            if isinstance(pair, Django):
                from django.db import connections

                connections.close_all()

    with ThreadPoolExecutor(1) as thread:
        with suppress(KeyError), lenders.transaction() as connection:
            join(connection).once("key", place, 1, fingerprint="same")
            answer = thread.submit(second)
            assert second_began.wait(30)
            if not first_commits:
                raise KeyError
        assert [answer.result(60)] == backend.values("orders") == [1 if first_commits else 2]
