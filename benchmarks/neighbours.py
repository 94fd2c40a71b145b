"""What a worker with many queues takes from its host: threads, connections, statements and CPU."""

import os
import time
from contextlib import contextmanager
from pathlib import Path
from pkgutil import resolve_name
from urllib.parse import urlsplit

import psycopg

import onceward
from benchmarks.harness import django_databases, processes, spawning
from benchmarks.queues import database
from tests.servers import Postgres
from tests.support import count, wait_until

# Longer than a thread or a connection stays once it is idle.
SETTLE = 12
WATCH = 10
DJANGO_QUEUES, DJANGO_MESSAGES = 20, 100


@contextmanager
def watching(server, url):
    """Functions that count the database's connections and statements, from outside it."""
    with psycopg.connect(server.url, autocommit=True) as link:

        def ask(sql):
            return link.execute(sql, [urlsplit(url).path[1:]]).fetchone()[0]

        yield (
            lambda: ask(
                "select count(*) from pg_stat_activity"
                " where datname = %s and backend_type = 'client backend'"
            ),
            lambda: ask(
                "select sum(calls)::float from pg_stat_statements"
                " join pg_database on pg_database.oid = dbid where datname = %s"
            ),
        )


def peak(measure, seconds):
    ends, most = time.monotonic() + seconds, 0
    while time.monotonic() < ends:
        most = max(most, measure())
        time.sleep(0.1)
    return most


def cpu_seconds(pid):
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def serve_queues(url, queues, functions):
    worker = onceward.Worker(onceward.Database(url))
    worker.add(*map(resolve_name, functions))
    for number in range(queues):
        worker.handler(f"queue-{number}")(lambda message: None)
    worker.run()


def idle(server, queues, prepare=None, functions=()):
    """Each queue has had one message, so none is idle merely because it was never used."""
    with database(server) as (url, db), watching(server, url) as (connections, statements):
        if prepare:
            prepare(db)
        db.run(lambda tx: [tx.enqueue(f"queue-{number}", 1) for number in range(queues)])
        db.close()
        with processes(1, serve_queues, url, queues, functions) as [worker]:
            wait_until(lambda: not count(url, "onceward_messages"), timeout=120)
            # The last of a message's cost is its queue's row for the dashboard.
            wait_until(lambda: count(url, "onceward_activity") >= queues, timeout=120)
            time.sleep(SETTLE)
            before = statements(), cpu_seconds(worker.pid), time.monotonic()
            most = peak(connections, WATCH)
            after = statements(), cpu_seconds(worker.pid), time.monotonic()
            threads = len(os.listdir(f"/proc/{worker.pid}/task"))
    asked, cpu, seconds = (end - start for start, end in zip(before, after, strict=True))
    return (
        f"{threads:>3} threads {most:>3} connections "
        f"{asked / seconds:>6.1f} statements/s {cpu / seconds:>7.2%} of a core"
    )


def report_idle_queues(_):
    print("\nAn idle worker")
    with Postgres(shared_preload_libraries="pg_stat_statements") as server:
        server.execute("create extension pg_stat_statements")
        for queues in (200, 2000):
            print(f"  {f'{queues:,} queues':<36}{idle(server, queues)}", flush=True)


def serve_django(url, handled):
    import django
    from django.conf import settings
    from django.db import connection

    settings.configure(
        DATABASES=django_databases(url), INSTALLED_APPS=["onceward.integrations.django"]
    )
    django.setup()
    from onceward.integrations.django import database

    def handle(message):
        with connection.cursor() as cursor:
            cursor.execute("select count(*) from orders")
        time.sleep(0.05)
        with handled.get_lock():
            handled.value += 1

    worker = onceward.Worker(database())
    for number in range(DJANGO_QUEUES):
        worker.handler(f"queue-{number}")(handle)
    worker.run()


def report_django(server):
    handled, busy = spawning.Value("i"), []

    def is_done():
        busy.append(connections())
        return handled.value == DJANGO_QUEUES * DJANGO_MESSAGES

    with database(server) as (url, db), watching(server, url) as (connections, _):
        for number in range(DJANGO_QUEUES):
            db.run(
                lambda tx, queue: tx.enqueue_many(queue, range(DJANGO_MESSAGES)), f"queue-{number}"
            )
        db.close()
        with processes(1, serve_django, url, handled):
            wait_until(is_done, timeout=120)
            time.sleep(SETTLE)
            rested = peak(connections, 2)
    print(f"\nA Django worker with {DJANGO_QUEUES} queues")
    print(f"  {'all of them busy':<36}{max(busy):>3} connections at most")
    print(f"  {f'idle for {SETTLE} s':<36}{rested:>3} connections", flush=True)


BENCHMARKS = {"idle-queues": report_idle_queues, "django-connections": report_django}
