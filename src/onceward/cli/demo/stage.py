"""The demo's moving parts: a database, a mail server and worker processes."""

from __future__ import annotations

import os
import subprocess
import sys
from collections.abc import Callable
from contextlib import ExitStack
from time import monotonic, sleep

from onceward.admin import Admin
from onceward.cli.database import DB_VARIABLE
from onceward.cli.demo.mail_server import NarratedMailServer
from onceward.cli.demo.screen import Screen
from onceward.cli.demo.shop import Shop
from onceward.transactions import Database

PATIENCE = 10


class Stalled(Exception):
    """Something that the demo waited for did not happen."""


class Stage:
    def __init__(self, url: str, shop: Shop, screen: Screen, cleanup: ExitStack) -> None:
        self.url = url
        self.shop = shop
        self.screen = screen
        self.orders_taken = 0
        self._cleanup = cleanup
        self.db = cleanup.enter_context(Database(url))
        self.db.migrate()
        self.db.run(shop.create_tables)
        self.mail_server = cleanup.enter_context(NarratedMailServer())

    def start_worker(self) -> None:
        self.worker = self.start("onceward", "relay", "mail", self.mail_server.url, "--lease", "1")

    def start(self, module: str, *arguments: str) -> subprocess.Popen[bytes]:
        worker = subprocess.Popen(
            [sys.executable, "-P", "-m", module, *arguments],
            env=os.environ | {DB_VARIABLE: self.url},  # not an argument, which `ps` would show
            stdin=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        self._cleanup.callback(worker.wait)
        self._cleanup.callback(worker.kill)
        self.screen.say("onceward", f"worker {worker.pid} starts")
        return worker

    def next_order(self) -> int:
        self.orders_taken += 1
        return self.orders_taken

    def order(self, *customers: str) -> None:
        for customer in customers:
            number = self.next_order()
            self.db.run(self.shop.place_order, number, customer)
            self.screen.say("shop", f"order {number} from {customer} committed")

    def wait_for_mail(self) -> None:
        self.wait_until(self._queue_is_empty, "the mail queue to empty")

    def wait_until(self, happened: Callable[[], bool], what: str) -> None:
        deadline = monotonic() + PATIENCE
        while True:
            done = happened()
            while not self.mail_server.news.empty():
                self.screen.say(*self.mail_server.news.get())
            if done:
                return
            if self.worker.poll() is not None:
                raise Stalled(f"the worker exited with status {self.worker.returncode}")
            if monotonic() > deadline:
                raise Stalled(f"waited {PATIENCE} s for {what}")
            sleep(0.02)

    def _queue_is_empty(self) -> bool:
        queues = Admin(self.db).status().values()
        return not any(q.ready or q.delayed or q.retrying or q.blocked for q in queues)
