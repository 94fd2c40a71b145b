"""A publish to one queue and to ten, beside as many enqueues."""

from contextlib import nullcontext
from functools import partial
from time import perf_counter

import onceward
from benchmarks.harness import compare, delayed
from benchmarks.queues import database, payloads
from tests.support import count

COMMITS, WARM_UP = 500, 10


def publish(tx, queues, payload, order):
    tx.publish("orders", payload, key=order)


def enqueue(tx, queues, payload, order):
    for queue in queues:
        tx.enqueue(queue, payload, key=order)


def rate(server, send, subscribers, delay):
    queues = [f"queue-{number}" for number in range(subscribers)]
    [[payload, *_]] = payloads(1)

    def place_order(tx, order):
        tx.execute("insert into orders values (%s, %s)", [order, 1999])
        send(tx, queues, payload, order)

    with database(server) as (url, near):
        near.run(lambda tx: [tx.subscribe(queue, "orders") for queue in queues])
        line = delayed(url, delay) if delay else nullcontext(url)
        with line as far, onceward.Database(far) as db:
            for order in range(WARM_UP):
                db.run(place_order, order)
            started = perf_counter()
            for order in range(WARM_UP, WARM_UP + COMMITS):
                db.run(place_order, order)
            elapsed = perf_counter() - started
        assert count(url, "onceward_messages") == (WARM_UP + COMMITS) * subscribers
    return COMMITS / elapsed


def compare_topics(server):
    for line, delay in ("on loopback", 0), ("over a 1 ms line", 0.001):
        for queues, subscribers in ("1 queue", 1), ("10 queues", 10):
            ours, peer = (partial(rate, server, s, subscribers, delay) for s in (publish, enqueue))
            title = f"A row and a message to {queues}, {line}"
            compare(title, "tx/s", {"publish": ours}, {"an enqueue for each": peer}, rounds=3)


BENCHMARKS = {"topics": compare_topics}
