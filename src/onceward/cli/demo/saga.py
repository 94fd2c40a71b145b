"""A checkout of two steps. Run as a module, this is the worker that carries it out."""

import os
import sys
from time import sleep

from onceward import Database, Reject, Transaction, Worker, workflow
from onceward.cli.database import DB_VARIABLE
from onceward.workflows import Flow


@workflow(name="checkout")
def checkout(flow: Flow) -> None:
    flow.transaction("reserve", _reserve, undo=_release)
    flow.step("charge", _charge)


def _reserve(tx: Transaction) -> None:
    tx.execute("insert into reservations values ('reserved')")


def _release(tx: Transaction) -> None:
    tx.execute("insert into reservations values ('released')")


def _charge() -> None:
    if "--slow-bank" in sys.argv:
        sleep(60)
    raise Reject("the card was declined")


if __name__ == "__main__":
    worker = Worker(Database(os.environ[DB_VARIABLE]), lease=1)
    worker.add(checkout)
    worker.run()
