"""Worker processes for tests to stop, freeze and kill. Each notes its calls in one shared file."""

import asyncio
import json
import os
import signal
import subprocess
import sys
import time
from collections import defaultdict, namedtuple
from pathlib import Path

import onceward
from onceward.stores import dialect_name
from onceward.testing import Cut
from onceward.worker.queue import reader
from tests.backends import backend_of
from tests.pairs import Url, pair_named
from tests.support import count, wait_until

Call = namedtuple("Call", "pid key payload attempt")


class Crew:
    def __init__(self, url, folder, **options):
        self.url = url
        self.options = options
        self.folder = folder
        self.processes = []
        (folder / "calls").touch()

    def __enter__(self):
        return self

    def __exit__(self, *exc_info):
        for process in self.processes:
            process.kill()
            process.wait()

    def start(self, url=None, **options):
        """Start a worker on the queue "events". The options are those of `work`."""
        arguments = {"url": url or self.url, "folder": str(self.folder)} | self.options | options
        command = [sys.executable, "-m", "tests.crew", json.dumps(arguments)]
        self.processes.append(subprocess.Popen(command, cwd=Path(__file__).parents[1]))
        return self.processes[-1]

    def calls(self, process=None):
        """Every call of a handler so far, in the order in which they began."""
        lines = (self.folder / "calls").read_text().split("\n")[:-1]
        calls = [Call(*call) for call in json.loads(f"[{','.join(lines)}]")]
        return [call for call in calls if process is None or call.pid == process.pid]

    def payloads(self, process=None):
        return [call.payload for call in self.calls(process)]

    def release(self):
        """Let the handlers that wait at `stuck_on` go on."""
        (self.folder / "released").touch()

    def wait_until_drained(self):
        tables = ("onceward_messages", "onceward_parked")
        wait_until(lambda: not any(count(self.url, table) for table in tables), 90)


def fill(db, messages, keys):
    """Enqueue the numbers below `messages`, and return the order that each key must see."""
    db.run(lambda tx: tx.enqueue_many("events", range(messages), key=lambda n: n % keys))
    return by_key(range(messages), keys)


def freeze(db, process):
    def stop(tx):
        tx.enqueue("other", 0)  # On SQLite, the process must not freeze with the one write lock.
        process.send_signal(signal.SIGSTOP)
        os.waitpid(process.pid, os.WUNTRACED)

    db.run(stop)


def overflow(backend, patch=setattr):
    """More messages than a worker holds at once. On a slow server, it is made to hold fewer."""
    patch(reader, "MAX_ROWS", backend.scaled(reader.MAX_ROWS))
    return backend.scaled(17_000)


def keep_cutting(proxy):
    """Arm a dozen cuts, each after the one before, and return the last."""
    cuts = [None]
    for step in range(5, 17):
        kind = (Cut.REQUEST_LOST, Cut.REPLY_LOST)[step % 2]
        cuts.append(proxy.cut(kind, step=step, after=cuts[-1]))
    return cuts[-1]


def by_key(numbers, keys):
    lines = defaultdict(list)
    for number in numbers:
        lines[number % keys].append(number)
    return lines


def work(
    url,
    folder,
    pair=None,
    form="sync",
    lease=0.5,
    pause=0,
    stuck_on=None,
    fails_once_on=None,
    dies_on=None,
    last_resort=None,
    down=False,
    until_idle=False,
    overflowing=False,
    **options,
):
    calls = os.open(Path(folder, "calls"), os.O_WRONLY | os.O_APPEND)
    if overflowing:
        overflow(backend_of(url))

    def handle(message):
        call = Call(os.getpid(), message.key, message.payload, message.attempt)
        os.write(calls, f"{json.dumps(call)}\n".encode())
        if down:
            raise onceward.Unavailable("the destination is down")
        if message.payload == stuck_on:
            wait_until(Path(folder, "released").exists, 60)
        if message.payload == fails_once_on and message.attempt == 1:
            raise OSError
        if message.payload == dies_on:
            os.kill(os.getpid(), signal.SIGKILL)
        if pause:
            time.sleep(pause)

    def apply(tx, message):
        backend_of(url).insert(tx, "effects", message.payload)
        handle(message)

    async def async_apply(tx, message):
        await backend_of(url).insert(tx, "effects", message.payload)
        handle(message)

    def give_up(tx, message, error):
        tx.enqueue("given-up", [message.payload, str(error)])
        if last_resort == "dies":
            os.kill(os.getpid(), signal.SIGKILL)

    if last_resort:
        options["on_dead"] = give_up

    def worker_on(db, apply):
        worker = onceward.Worker(db, lease=lease)
        at_once = onceward.retry(on=Exception, attempts=100, backoff=onceward.backoff.fixed(0))
        function = apply if options.get("transactional") else handle
        worker.handler("events", retry=at_once, **options)(function)
        return worker

    async def serve():
        async with pair.async_open(url) as db:
            await worker_on(db, async_apply).serve(until_idle=until_idle)

    pair = pair_named(pair) if pair else Url(dialect_name(url))
    if form == "async":
        asyncio.run(serve())
    else:
        with pair.open(url) as db:
            worker_on(db, apply).run(until_idle=until_idle)


if __name__ == "__main__":
    work(**json.loads(sys.argv[1]))
