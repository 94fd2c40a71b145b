from django.db import connection
from django.test import TestCase, TransactionTestCase

from library import stories


class Stories:
    databases = "__all__"

    def test_lending(self):
        stories.lending()

    def test_undone_mail(self):
        stories.undone_mail()

    def test_archiving(self):
        stories.archiving()

    def test_waiting(self):
        stories.waiting()

    def test_borrowing(self):
        stories.borrowing()

    def test_resetting(self):
        stories.resetting()


class InATransaction(Stories, TestCase): ...


class Committing(Stories, TransactionTestCase):
    def test_a_real_worker(self):
        if connection.vendor == "sqlite" and connection.is_in_memory_db():
            self.skipTest("A worker has connections of its own.")
        stories.lending(lambda worker: worker.run(until_idle=True))
