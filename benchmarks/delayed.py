"""What delayed messages cost an idle worker, and how soon one starts once it is due."""

import random
import statistics
import time
from datetime import UTC, datetime

import onceward
from benchmarks.neighbours import idle
from benchmarks.queues import database, payloads
from tests.backends import backend_class
from tests.servers import Postgres
from tests.support import running, wait_until

WAITING, TIMED, QUEUES = 1_000_000, 200, 20


def delay_many(db):
    [batch] = payloads(1000)
    for number in range(WAITING // len(batch)):
        db.run(lambda tx, n: tx.enqueue_many(f"queue-{n % QUEUES}", batch, delay=86400 + n), number)


def lateness(server):
    """Of messages at random times over ten seconds, on queues that are otherwise idle."""
    late = []
    with database(server) as (_, db):
        worker = onceward.Worker(db)
        for number in range(QUEUES):
            worker.handler(f"queue-{number}")(lambda m: late.append(time.time() - m.payload))

        def enqueue(tx):
            for number in range(TIMED):
                due = time.time() + 1 + 10 * random.random()
                tx.enqueue(f"queue-{number % QUEUES}", due, at=datetime.fromtimestamp(due, UTC))

        db.run(enqueue)
        with running(worker):
            wait_until(lambda: len(late) == TIMED)
    return f"median {statistics.median(late) * 1000:>5.1f} ms, at most {max(late) * 1000:>5.1f} ms"


def run(_):
    print("\nFrom falling due to the handler")
    for store in ("postgresql", "sqlite", "mysql"):
        with backend_class(store).server() as server:
            print(f"  {store:<36}{lateness(server)}", flush=True)
    print(f"\nAn idle worker with {QUEUES} queues")
    with Postgres(shared_preload_libraries="pg_stat_statements") as server:
        server.execute("create extension pg_stat_statements")
        for title, prepare in ("none delayed", None), (f"{WAITING:,} delayed", delay_many):
            print(f"  {title:<36}{idle(server, QUEUES, prepare)}", flush=True)


BENCHMARKS = {"delayed": run}
