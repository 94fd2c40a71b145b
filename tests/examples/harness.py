"""Runs an application of examples/ as its README says: real processes, on a real server."""

import os
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

import httpx

from onceward.testing import Cut
from tests.support import wait_until

EXAMPLES = Path(__file__).parents[2] / "examples"


class Example:
    """`variables` are in the environment of each process, unless a call replaces them."""

    def __init__(self, name, logs, **variables):
        self._folder, self._logs, self._numbers = EXAMPLES / name, logs, count()
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("ONCEWARD_")}
        self._env = inherited | {"PYTHONDONTWRITEBYTECODE": "1"} | variables

    def run(self, *args, **variables):
        """Run `python ARGS` to its end, which must be a success, and return all that it printed."""
        with self.running(*args, **variables) as process:
            process.wait()
        return process.log.read_text()

    @contextmanager
    def running(self, *args, **variables):
        """`python ARGS`, until the block ends and it gets SIGTERM. Its output is in `.log`."""
        log = self._logs / f"process-{next(self._numbers)}.log"
        with log.open("w") as output:
            process = subprocess.Popen(
                [sys.executable, "-u", *map(str, args)],
                cwd=self._folder,
                env=self._env | variables,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        process.log = log
        try:
            yield process
            process.terminate()
            assert process.wait() in (0, -signal.SIGTERM)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
            print(f"$ python {' '.join(map(str, args))}\n{log.read_text()}")  # Shown on a failure.

    @contextmanager
    def serving(self, *args, **variables):
        """A client of the web server that `python ARGS` starts, with a free port for "{port}"."""
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]

        def is_listening():
            assert process.poll() is None, "The web server has ended."
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", port)) == 0

        with (
            self.running(*(arg.format(port=port) for arg in args), **variables) as process,
            httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=60, trust_env=False) as web,
        ):
            wait_until(is_listening, timeout=60)
            yield web


@contextmanager
def cutting_commit(proxy, kind=Cut.REPLY_LOST, after=None):
    """Cut the next COMMIT, or the next after a request with the bytes `after`. It must happen."""
    armed = after is None

    def is_the_commit(request):
        nonlocal armed
        armed = armed or after in request
        return armed and b"COMMIT" in request.upper().replace(b"COMMITTED", b"").replace(
            b"AUTOCOMMIT", b""
        )

    cut = proxy.cut(kind, matching=is_the_commit)
    yield
    cut.wait(30)
