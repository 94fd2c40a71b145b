"""Enqueueing and draining through each interface, on each database, small and large.

Each case has a process of its own, so that its peak memory is its own, and sends one message
to warm up.
"""

import asyncio
import json
import os
import resource
import subprocess
import sys
import tempfile
from contextlib import closing
from functools import partial
from operator import itemgetter
from time import perf_counter

import onceward
from benchmarks.harness import django_databases, peak_megabytes
from benchmarks.orms import engine_url
from tests.backends import backend_class, backend_of

KEY = itemgetter("key")
INTERFACES = {
    "sqlite": "sync async sqlalchemy django join cli",
    "postgresql": "sync async sqlalchemy django join cli",
    "mysql": "sync async sqlalchemy django join cli",
}
# Messages, how many to a commit, bytes in each, and whether nine in ten share a key.
SHAPES = [
    (1, 1, 100, False),
    (1000, 1, 100, False),
    (1000, 1000, 100, False),
    (1_000_000, 1000, 100, False),
    (200_000, 1000, 100, True),
    (10_000, 1000, 10_000, False),
    (200, 10, 1_000_000, False),
]


def enqueue(tx, batch):
    tx.enqueue_many("events", batch, key=KEY)


def with_database(db):
    return partial(db.run, enqueue), partial(drain, db)


def open_sync(url):
    return with_database(onceward.Database(url))


def open_async(url):
    db, runner = onceward.AsyncDatabase(url), asyncio.Runner()
    return lambda batch: runner.run(db.run(enqueue, batch)), partial(drain, db, asynchronous=True)


def open_sqlalchemy(url):
    import sqlalchemy

    engine = sqlalchemy.create_engine(engine_url(url, is_async=False))
    return with_database(onceward.Database(engine))


def open_django(url):
    import django
    from django.conf import settings

    settings.configure(DATABASES=django_databases(url))
    django.setup()
    from onceward.integrations import django as ours

    send = ours.atomic(lambda batch: enqueue(ours, batch))
    return send, partial(drain, ours.database())


def open_join(url):
    connection = backend_of(url).connect()

    def send(batch):
        enqueue(onceward.join(connection), batch)
        connection.commit()

    return send, partial(drain, onceward.Database(url))


def drain(db, asynchronous=False):
    handled = 0

    def handle(message):
        nonlocal handled
        handled += 1

    async def handle_async(message):
        handle(message)

    worker = onceward.Worker(db)
    worker.handler("events")(handle_async if asynchronous else handle)
    worker.run(until_idle=True)
    return handled


def timed(work, *args):
    started = perf_counter()
    return work(*args), perf_counter() - started


def through_library(interface, url, batch, repeats):
    send, drain_all = globals()[f"open_{interface}"](url)
    send(batch[:1])
    drain_all()
    _, sending = timed(lambda: [send(batch) for _ in range(repeats)])
    return sending, *timed(drain_all), peak_megabytes()


def through_cli(url, batch, repeats):
    """One file and one commit, with the start of each process counted."""

    def command(*words, **streams):
        subprocess.run(
            [sys.executable, "-m", "onceward", *words, "--db", url], check=True, **streams
        )

    with tempfile.NamedTemporaryFile("w") as source, tempfile.TemporaryFile() as sink:
        for _ in range(repeats):
            source.writelines(f"{json.dumps(payload)}\n" for payload in batch)
        source.flush()
        load = partial(command, stderr=subprocess.DEVNULL)
        _, sending = timed(load, "enqueue", "events", source.name, "--bare", "--key", "key")
        _, draining = timed(
            partial(command, stdout=sink), "relay", "events", "stdout:", "--until-idle"
        )
        sink.seek(0)
        peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024
        return sending, sum(1 for _ in sink), draining, peak


def run_case(interface, url, total, per_commit, size, skewed):
    batch = [
        {"key": "hot" if skewed and n % 10 else f"k{n}", "body": os.urandom(size // 2 - 12).hex()}
        for n in range(per_commit)
    ]
    through = through_cli if interface == "cli" else partial(through_library, interface)
    sending, handled, draining, peak = through(url, batch, total // len(batch))
    assert handled == total
    figures = (
        f"enqueue {sending * 1000:>9,.1f} ms   drain {draining * 1000:>9,.1f} ms   {peak:>5,.0f} MB"
    )
    shape = f"{total:>9,} of {size:>9,} B, {per_commit:>5,} a commit {'skewed' * skewed:<6}"
    print(f"  {interface:<11}{shape} {figures}")


def run(store, _):
    print(f"\n{store}", flush=True)
    with backend_class(store).server() as server:
        for interface in INTERFACES[store].split():
            for shape in SHAPES:
                url = server.create_database()
                with closing(onceward.Database(url)) as db:
                    db.migrate()
                case = json.dumps([interface, url, *shape])
                subprocess.run([sys.executable, "-m", __name__, case], check=True)
                assert backend_of(url).count("onceward_messages") == 0
                server.drop_database(url)


BENCHMARKS = {f"wide-{store}": partial(run, store) for store in INTERFACES}

if __name__ == "__main__":
    run_case(*json.loads(sys.argv[1]))
