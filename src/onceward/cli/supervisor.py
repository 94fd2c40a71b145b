"""`work --processes`: starts the same command line several times, and replaces a process that dies.

The supervisor neither imports the worker nor forks, so a child inherits no connection or thread.
Each child has a socket to it, whose other end is in `supervised.py`.
"""

import logging
import math
import os
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager, suppress
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from queue import Empty, SimpleQueue
from time import monotonic
from typing import Any

import typer

from onceward.cli.supervised import SOCKET_VARIABLE
from onceward.errors import OncewardError

log = logging.getLogger("onceward.worker")

_FIRST_DELAY, _LONGEST_DELAY = 0.1, 30.0
# A process that has lived this long was not in a crash loop.
_STEADY = 60.0
# One kill during the start may be bad luck, such as a machine that was short of memory.
_KILLED_STARTS = 3
_HEALTH_PATIENCE = 3.0
# A little longer than a child waits for its gauges.
_METRICS_PATIENCE = 7.0


class _Child:
    """One process. `on_exit` is called once all that it reported has been read."""

    def __init__(self, on_exit: Callable[[], None]) -> None:
        self.born = monotonic()
        self.started = False
        self.outdated = False  # The code has changed, and it has been asked to stop.
        # Why it gave up, and the traceback if that helps.
        self.failure: tuple[str, str] | None = None
        self._sending = threading.Lock()
        self._asked: dict[str, Future[Any]] = {}
        ours, theirs = socket.socketpair()
        with ours, theirs:
            # Not `pass_fds`, which Windows lacks. Python's other files are not inheritable.
            theirs.set_inheritable(True)
            self.process = subprocess.Popen(
                [sys.executable, *sys.orig_argv[1:]],
                env=os.environ | {SOCKET_VARIABLE: str(theirs.fileno())},
                close_fds=False,
            )
            ours.setblocking(True)
            self._connection = Connection(ours.detach())
        threading.Thread(
            target=self._listen, args=[on_exit], name="onceward-supervisor", daemon=True
        ).start()

    def ask(self, request: str) -> Future[Any]:
        """It is never answered if the child is frozen or gone."""
        with self._sending:
            # One of a kind at a time, or a frozen child's socket would fill up and block us.
            if (answer := self._asked.get(request)) is None:
                answer = self._asked[request] = Future()
                with suppress(OSError):
                    self._connection.send(request)
        return answer

    def _listen(self, on_exit: Callable[[], None]) -> None:
        with suppress(EOFError, OSError):
            # The socket outlives the child if a process that the child started has a copy.
            while self.process.poll() is None or self._connection.poll():
                if self._connection.poll(1):
                    self._hear(*self._connection.recv())
        self.process.wait()
        with self._sending:
            self._connection.close()
        on_exit()

    def _hear(self, subject: str, value: Any) -> None:
        if subject == "started":
            self.started = True
        elif subject == "failed":
            self.failure = value
        else:
            self._asked.pop(subject).set_result(value)


class Supervisor:
    def __init__(self, processes: int, until_idle: bool) -> None:
        self._until_idle = until_idle
        # Each process has a number, which its replacement keeps. The oldest child comes first.
        self._children: dict[int, _Child] = {}
        self._due = dict.fromkeys(range(1, processes + 1), 0.0)
        self._delays = dict.fromkeys(self._due, _FIRST_DELAY)
        self._killed_starts = dict.fromkeys(self._due, 0)
        self.restarts = 0
        self._stopping = False
        self._signals: list[int] = []
        self._failure: str | None = None
        self._changed: list[Path] = []
        self._has_reloaded = False
        # The numbers of those that have exited. Safe to put to from a signal handler.
        self._exits: SimpleQueue[int | None] = SimpleQueue()

    def run(self) -> None:
        """Until a signal, until a process cannot start, or until each has found nothing to do."""
        with self._noting_signals():
            try:
                while self._children or self._due:
                    self._step()
            finally:
                for child in self._children.values():
                    child.process.kill()
                    child.process.wait()
        if self._failure:
            raise OncewardError(self._failure)

    def reload(self, changed: Path) -> None:
        """Replace each process, once its running calls have finished. Safe from any thread."""
        self._changed.append(changed)
        self._exits.put(None)

    @property
    def healthy(self) -> bool:
        """Only if every process is, since a restart is the cure for one that is wedged."""
        children = self._children.copy()
        if self._stopping or self._due or not children:
            return False
        answers = self._ask(dict.fromkeys(children, "health"), _HEALTH_PATIENCE)
        return all(map(answers.get, children))

    def metrics(self) -> dict[int, Any]:
        """Each process's metrics, by its number. Only the oldest reads the database's gauges."""
        started = [number for number, child in self._children.copy().items() if child.started]
        requests = dict.fromkeys(started, "metrics") | dict.fromkeys(started[:1], "gauges")
        return self._ask(requests, _METRICS_PATIENCE)

    def _ask(self, requests: dict[int, str], patience: float) -> dict[int, Any]:
        children = self._children.copy().items()
        asked = {n: child.ask(requests[n]) for n, child in children if n in requests}
        done, _ = wait(asked.values(), patience)
        return {number: answer.result() for number, answer in asked.items() if answer in done}

    def _step(self) -> None:
        for number, due in self._due.copy().items():
            if due <= monotonic() and not (self._signals or self._stopping):
                self._start(number)
        exited = None
        with suppress(Empty):  # At most a second, since Ctrl-C does not end a wait on Windows.
            pause = min(self._due.values(), default=math.inf) - monotonic()
            exited = self._exits.get(timeout=min(max(pause, 0), 1))
        if len(self._signals) > 1:
            raise SystemExit(128 + self._signals[1])
        if self._signals:
            self._stop()
        if exited:
            self._on_exit(exited)
        if self._changed and not self._stopping:
            self._reload()

    def _reload(self) -> None:
        changed, self._changed = self._changed, []
        log.info("%s changed, reloading", changed[0])
        self._has_reloaded = True
        self._due = dict.fromkeys(self._due, 0.0)
        for child in self._children.values():
            child.outdated = True
            child.ask("stop")

    def _start(self, number: int) -> None:
        try:
            self._children[number] = _Child(partial(self._exits.put, number))
        except OSError as error:
            self._give_up(f"A worker process could not start: {error}.")
        else:
            del self._due[number]

    def _on_exit(self, number: int) -> None:
        child = self._children.pop(number)
        status = child.process.returncode
        how = f"was killed by signal {-status}" if status < 0 else f"exited with {status}"
        self._killed_starts[number] = 0 if child.started else self._killed_starts[number] + 1
        if self._stopping:
            if status and child.started and not child.failure:
                log.warning("Worker process %d %s while stopping", child.process.pid, how)
        elif child.outdated:
            self._due[number] = 0.0
        elif child.failure:
            self._on_failure(number, *child.failure)
        elif not child.started and (status >= 0 or self._killed_starts[number] >= _KILLED_STARTS):
            advice = "" if self._has_reloaded else " Try without --processes."
            self._on_failure(number, f"A worker process {how} before it had started.{advice}")
        elif status or not self._until_idle:
            steady = monotonic() - child.born > _STEADY
            delay = _FIRST_DELAY if steady else self._delays[number]
            self._delays[number] = min(2 * delay, _LONGEST_DELAY)
            self._due[number] = monotonic() + delay
            self.restarts += 1
            pid = child.process.pid
            log.warning("Worker process %d %s; starting another in %.3g s", pid, how, delay)

    def _on_failure(self, number: int, text: str, traceback: str = "") -> None:
        if not self._has_reloaded:
            self._give_up(text, traceback)
            return
        # The code is being edited, so the next change may mend it.
        if math.inf not in self._due.values():
            typer.echo(traceback, err=True, nl=False)
            log.error("%s Waiting for the code to change.", text)
        self._due[number] = math.inf

    def _give_up(self, text: str, traceback: str = "") -> None:
        self._failure = text
        typer.echo(traceback, err=True, nl=False)
        # The error itself is raised only once they have ended, which a slow call can put off.
        if any(child.started for child in self._children.values()):
            log.error("Stopping every process: %s", text)
        self._stop()

    def _stop(self) -> None:
        # Not by a signal: a child that has had Ctrl-C too would take that for the forceful one.
        if not self._stopping:
            self._stopping = True
            self._due.clear()
            for child in self._children.values():
                child.ask("stop")

    @contextmanager
    def _noting_signals(self) -> Iterator[None]:
        def note(number: int, _: object) -> None:
            self._signals.append(number)
            self._exits.put(None)

        previous = {each: signal.signal(each, note) for each in (signal.SIGTERM, signal.SIGINT)}
        try:
            yield
        finally:
            for number, action in previous.items():
                signal.signal(number, action or signal.SIG_DFL)
