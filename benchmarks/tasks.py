"""Workflows beside DBOS, and tasks beside django-tasks-db and Celery."""

import os
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from time import perf_counter, sleep

import onceward
from benchmarks.harness import compare, django_databases, spawning
from benchmarks.neighbours import idle
from benchmarks.queues import database
from onceward.runs.states import State
from tests.servers import Postgres
from tests.servers.redis import redis_server
from tests.support import count, query, running, wait_until

ROUNDS = 3
# Each contender gets about a second's work.
RUNS, DBOS_RUNS = 2000, 300
TASKS, CELERY_TASKS, DJANGO_TASKS, DJANGO_DB_TASKS = 20_000, 1500, 4000, 300
SLEEPING, HISTORIES = 1_000_000, (100, 1000, 10_000)


def add_one(number):
    return number + 1


@onceward.workflow(name="three-steps")
def three_steps(flow, number: int) -> int:
    for name in "abc":
        number = flow.step(name, add_one, number)
    return number


@onceward.workflow(name="sleeper")
def sleeper(flow) -> None:
    flow.sleep("rest", 86400)


@onceward.task(name="no-result")
def no_result(number: int) -> None:
    pass


@onceward.task(name="with-result")
def with_result(number: int) -> int:
    return number


def apart(function, *args):
    """In a process of its own, since Django and DBOS are set up once in each."""
    with ProcessPoolExecutor(1, spawning) as pool:
        return pool.submit(function, *args).result()


def on_new_database(server, function, *args):
    with database(server) as (url, _):
        return apart(function, url, *args)


def drain(server, function, total, *, has_result=True, with_starts=False):
    with database(server) as (url, db):
        worker = onceward.Worker(db)
        worker.add(function)
        began = perf_counter()
        if with_starts:
            for number in range(total):
                db.run(function.start, number)
        else:
            db.run(lambda tx: [function.start(tx, number) for number in range(total)])
            began = perf_counter()
        worker.run(until_idle=True)
        elapsed = perf_counter() - began
        assert count(url, "onceward_steps where turn = 0") == total * has_result
        assert count(url, "onceward_messages") == count(url, "onceward_parked") == 0
    return total / elapsed


def dbos_runs(url, total):
    """Called directly, which is faster than through its queue, on the best number of threads."""
    from dbos import DBOS

    DBOS(config={"name": "bench", "system_database_url": url, "log_level": "ERROR"})
    step = DBOS.step()(add_one)

    @DBOS.workflow()
    def run(number):
        return step(step(step(number)))

    def rate(threads):
        with ThreadPoolExecutor(threads) as pool:
            list(pool.map(run, range(threads * 2)))
            began = perf_counter()
            assert list(pool.map(run, range(total))) == list(range(3, total + 3))
            return total / (perf_counter() - began)

    DBOS.launch()
    try:
        return max(map(rate, (1, 4)))
    finally:
        DBOS.destroy()


def compare_workflows(server):
    runs = partial(drain, server, three_steps, RUNS)
    ours = {
        "onceward, from a backlog": runs,
        "onceward, and a commit to start each": partial(runs, with_starts=True),
    }
    peers = {"DBOS, called directly": partial(on_new_database, server, dbos_runs, DBOS_RUNS)}
    compare("Runs of three steps", "runs/s", ours, peers, ROUNDS)


def django_no_op(number):
    pass


def django_tasks(url, total, is_ours):
    global django_no_op
    import django
    from django.conf import settings
    from django.core.management import call_command
    from django.db import transaction

    app = "onceward.integrations.django" if is_ours else "django_tasks_db"
    backend = f"{app}.tasks.TaskBackend" if is_ours else f"{app}.DatabaseBackend"
    # Its worker would otherwise connect anew for each task.
    databases = {"default": django_databases(url)["default"] | {"CONN_MAX_AGE": None}}
    settings.configure(
        DATABASES=databases, INSTALLED_APPS=[app], TASKS={"default": {"BACKEND": backend}}
    )
    django.setup()
    from onceward.integrations.django import worker
    from onceward.integrations.django.tasks.api import tasks

    if not is_ours:
        call_command("migrate", verbosity=0)
    django_no_op = tasks.task(django_no_op)
    with transaction.atomic():
        results = [django_no_op.enqueue(number) for number in range(total)]
    began = perf_counter()
    if is_ours:
        worker().run(until_idle=True)
    else:
        call_command("db_worker", "--batch", "--no-startup-delay", "--no-reload", verbosity=0)
    elapsed = perf_counter() - began
    for result in results[:: max(1, total // 50)]:
        assert django_no_op.get_result(result.id).status == "SUCCESSFUL"
    return total / elapsed


def celery_app(url):
    from celery import Celery

    app = Celery(broker=url)
    app.conf.update(task_ignore_result=True, worker_prefetch_multiplier=128)

    @app.task(name="no-op")
    def no_op(mark=False):
        if mark:
            print("mark", perf_counter(), file=sys.__stdout__, flush=True)

    return app, no_op


def serve_celery(url):
    options = ["--without-gossip", "--without-mingle", "--without-heartbeat", "--pool=solo"]
    celery_app(url)[0].worker_main(["--quiet", "worker", "--loglevel=ERROR", *options])


def celery_tasks(total):
    """From its first task to its last, on a Redis that writes nothing to disk."""
    with redis_server() as url:
        app, no_op = celery_app(url)
        with app, app.producer_or_acquire() as producer:
            for number in range(total + 1):
                no_op.apply_async([number in (0, total)], producer=producer)
        command = [sys.executable, "-m", "benchmarks.tasks", url]
        options = {"env": os.environ | {"C_FORCE_ROOT": "1", "PYTHONWARNINGS": "ignore"}}
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **options) as worker:
            try:
                marks = (float(line[4:]) for line in worker.stdout if line.startswith("mark"))
                began, ended = next(marks), next(marks)
            finally:
                worker.kill()
    return total / (ended - began)


def compare_tasks(server):
    ours = {
        "onceward, no result": partial(drain, server, no_result, TASKS, has_result=False),
        "onceward, with a result": partial(drain, server, with_result, TASKS // 2),
    }
    peers = {"Celery on Redis, no result": partial(celery_tasks, CELERY_TASKS)}
    compare("No-op tasks, from a backlog", "tasks/s", ours, peers, ROUNDS)


def compare_django_tasks(server):
    run = partial(on_new_database, server, django_tasks)
    ours = {"onceward": partial(run, DJANGO_TASKS, True)}
    peers = {"django-tasks-db": partial(run, DJANGO_DB_TASKS, False)}
    compare("No-op tasks through django.tasks", "tasks/s", ours, peers, ROUNDS)


def put_to_sleep(db):
    """One real run, and copies of its rows."""
    worker = onceward.Worker(db)
    worker.add(sleeper)
    db.run(sleeper.start)
    worker.run(until_idle=True)
    digest, copies = "lpad(to_hex(n), 32, '0')", f"generate_series(2, {SLEEPING}) n"
    for table, new, same in [
        ("runs", {"slot": digest, "id": digest}, "name, state, payload, created_at, updated_at"),
        ("steps", {"run": digest}, "turn, payload, created_at"),
        ("delayed", {"id": f"{digest}::uuid", "key": digest}, "due_at, lane, queue, payload"),
    ]:
        sql = (
            f"insert into onceward_{table} ({', '.join(new)}, {same})"
            f" select {', '.join(new.values())}, {same} from onceward_{table}, {copies}"
        )
        assert db.run(lambda tx, sql: tx.execute(sql).rowcount, sql) == SLEEPING - 1


def report_sleeping(_):
    print(f"\nAn idle worker, and {SLEEPING:,} sleeping runs")
    with Postgres(shared_preload_libraries="pg_stat_statements") as server:
        server.execute("create extension pg_stat_statements")
        figures = idle(server, 1, put_to_sleep, functions=[f"{__name__}:sleeper"])
        print(f"  {'onceward':<36}{figures}", flush=True)


def resuming(server, steps):
    """Seconds from a signal's commit until the function is past its wait. The best of three."""
    woken = []

    @onceward.workflow(name="long")
    def long(flow) -> None:
        for number in range(steps):
            flow.step(f"step-{number}", add_one, number)
        for turn in range(ROUNDS):
            flow.wait(f"wait-{turn}")
            if turn == len(woken):
                woken.append(perf_counter())

    with database(server) as (url, db):
        worker, times = onceward.Worker(db), []
        worker.add(long)
        run = db.run(long.start)
        with running(worker):
            for turn in range(ROUNDS):
                while query(url, "select state from onceward_runs") != [(State.WAITING,)]:
                    sleep(0.1)
                wait_until(lambda: not count(url, "onceward_messages"))
                db.run(long.signal, run, f"wait-{turn}")
                began = perf_counter()
                wait_until(lambda: len(woken) > len(times))
                times.append(woken[turn] - began)
    return min(times)


def report_resuming(server):
    print("\nResuming a run")
    for steps in HISTORIES:
        took = resuming(server, steps)
        figures = f"{took * 1000:>8.1f} ms {took / steps * 1e6:>6.1f} µs a step"
        print(f"  {f'{steps:,} steps':<36}{figures}", flush=True)


BENCHMARKS = {
    "workflows": compare_workflows,
    "tasks": compare_tasks,
    "django-tasks": compare_django_tasks,
    "sleeping-runs": report_sleeping,
    "resuming": report_resuming,
}

if __name__ == "__main__":
    serve_celery(sys.argv[1])
