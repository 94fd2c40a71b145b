"""What schedules cost an idle worker, how soon a tick starts, and how long many at once take."""

import statistics
import time
from datetime import datetime

import onceward
from benchmarks.harness import processes
from benchmarks.neighbours import SETTLE, cpu_seconds, watching
from benchmarks.queues import database
from tests.backends import backend_class
from tests.servers import Postgres
from tests.support import count, query, running, wait_until

MANY, TIMED = 10_000, 100
# A worker checks its declarations once in this time.
WATCH = 30


def declare(owner, total):
    """`owner` is a worker or a transaction."""
    for number in range(total):
        owner.schedule(f"tenant-{number}", "events", cron="@yearly", payload=number)


def serve(url, declared):
    worker = onceward.Worker(onceward.Database(url))
    worker.handler("events")(lambda message: None)
    declare(worker, declared)
    worker.run()


def idle(server, declared, made):
    with database(server) as (url, db), watching(server, url) as (_, statements):
        db.run(declare, made, timeout=None)
        db.close()
        with processes(1, serve, url, declared) as [worker]:
            wait_until(lambda: count(url, "onceward_workers"), timeout=120)
            wait_until(lambda: count(url, "onceward_schedules") == declared + made, timeout=120)
            time.sleep(SETTLE)
            before = statements(), cpu_seconds(worker.pid)
            time.sleep(WATCH)
            asked, spent = statements() - before[0], cpu_seconds(worker.pid) - before[1]
    return f"{asked / WATCH:>5.1f} statements/s, {spent / WATCH:>6.2%} of a core"


def lateness(server):
    late = []
    with database(server) as (_, db):
        worker = onceward.Worker(db)

        @worker.handler("events")
        def note(message):
            late.append(time.time() - datetime.fromisoformat(message.headers["due"]).timestamp())

        for number in range(10):
            worker.schedule(f"tenant-{number}", "events", every=1 + number / 7)
        with running(worker):
            wait_until(lambda: len(late) >= TIMED, timeout=120)
    return f"median {statistics.median(late) * 1000:>5.1f} ms, at most {max(late) * 1000:>5.1f} ms"


def crowd(server):
    handled = []
    with database(server) as (url, db):
        worker = onceward.Worker(db)
        worker.handler("events")(lambda message: handled.append(message.payload))
        declare(worker, MANY)
        worker.run(until_idle=True)
        due = int(time.time() * 1000) - 1000
        query(url, f"update onceward_schedules set next_at = {due}, due_at = {due}")
        started = time.perf_counter()
        with running(worker):
            wait_until(lambda: len(handled) >= MANY, timeout=300)
            seconds = time.perf_counter() - started
    assert sorted(handled) == list(range(MANY))
    return f"{seconds:>5.2f} s"


def run(_):
    titles = {
        lateness: "From a tick falling due to its handler",
        crowd: f"{MANY:,} schedules fall due at once, until the last is handled",
    }
    for measure, title in titles.items():
        print(f"\n{title}")
        for store in ("postgresql", "sqlite", "mysql"):
            with backend_class(store).server() as server:
                print(f"  {store:<36}{measure(server)}", flush=True)
    print("\nAn idle worker")
    with Postgres(shared_preload_libraries="pg_stat_statements") as server:
        server.execute("create extension pg_stat_statements")
        for title, declared, made in (
            ("no schedules", 0, 0),
            (f"{MANY:,} declared", MANY, 0),
            (f"{MANY:,} made at run time", 0, MANY),
        ):
            print(f"  {title:<36}{idle(server, declared, made)}", flush=True)


BENCHMARKS = {"schedules": run}
