"""How soon a reset starts behind 50,000 newsletters, and what priorities cost a drain."""

import statistics
import time
from functools import partial
from time import perf_counter

import onceward
from benchmarks.harness import compare
from benchmarks.mail import PARTS, sink
from benchmarks.queues import BACKLOG, database, payloads
from onceward import mail
from tests.backends import backend_class
from tests.support import query, running, wait_until

NEWSLETTERS, RESETS = 50_000, 10
# Seconds for each call, and the handler's options.
HANDLERS = {
    "1 ms calls": (0.001, {}),
    "100 ms calls, concurrency=1": (0.1, {"concurrency": 1}),
    "rate=10": (0, {"rate": 10}),
}


def waits(send, has_started):
    """From before each reset's transaction. The first also starts its priority's session."""
    seconds = []
    for number in range(RESETS):
        time.sleep(0.37)
        started = perf_counter()
        send(number)
        wait_until(partial(has_started, number))
        seconds.append(perf_counter() - started)
    median, most = statistics.median(seconds) * 1000, max(seconds) * 1000
    return f"median {median:>4.0f} ms, at most {most:>4.0f} ms"


def handled(server, seconds, options):
    resets = set()
    with database(server) as (_, db):
        db.run(lambda tx: tx.enqueue_many("events", [None] * NEWSLETTERS))
        worker = onceward.Worker(db)

        @worker.handler("events", **options)
        def handle(message):
            resets.add(message.payload)
            time.sleep(seconds)

        send = partial(db.run, lambda tx, number: tx.enqueue("events", number, priority=10))
        with running(worker):
            return waits(send, resets.__contains__)


def mailed(server, destination):
    with database(server) as (url, db):
        payload = mail.payload_of(to="r@example.org", **PARTS)
        mails = [payload | {"recipients": [f"r{n}@example.org"]} for n in range(NEWSLETTERS)]
        db.run(lambda tx: tx.enqueue_many("mail", mails))
        worker = onceward.Worker(db)
        worker.relay("mail", destination)

        def send(number):
            to = f"reset{number}@example.org"
            db.run(lambda tx: mail.send(tx, to=to, priority=10, **PARTS))

        def is_accepted(number):
            where = f"recipient = 'reset{number}@example.org' and state = 'accepted'"
            return query(url, f"select 1 from onceward_mail where {where}")

        with running(worker):
            return waits(send, is_accepted)


def drain(server, priorities):
    with database(server) as (_, db):

        def fill(tx):
            for number, batch in enumerate(payloads(BACKLOG)):
                tx.enqueue_many("events", batch, priority=priorities[number % len(priorities)])

        db.run(fill)
        worker = onceward.Worker(db)
        worker.handler("events")(lambda message: None)
        started = perf_counter()
        worker.run(until_idle=True)
        return BACKLOG / (perf_counter() - started)


def run(postgres):
    with sink() as port:
        for store in ("postgresql", "sqlite", "mysql"):
            print(f"\nA reset behind {NEWSLETTERS:,} newsletters, on {store}")
            with backend_class(store).server() as server:
                for title, handler in HANDLERS.items():
                    print(f"  {title:<36}{handled(server, *handler)}", flush=True)
                for title, option in ("mail", ""), ("mail, domain_rate=10", "?domain_rate=10"):
                    figures = mailed(server, f"smtp://127.0.0.1:{port}{option}")
                    print(f"  {title:<36}{figures}", flush=True)
    ours = {
        "all at one priority": partial(drain, postgres, [10]),
        "at three priorities": partial(drain, postgres, [-10, 0, 10]),
    }
    plain = {"with no priority": partial(drain, postgres, [0])}
    compare("Draining a backlog", "messages/s", ours, plain, rounds=3)


BENCHMARKS = {"priorities": run}
