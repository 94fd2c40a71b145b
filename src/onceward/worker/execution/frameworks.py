"""What a web framework does around each request, done around each message."""

import sys
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from importlib import import_module
from typing import Any

from onceward.worker.handler import Handler


class Framework:
    """This one stands for none."""

    def around(self, function: Callable[..., Any], handler: Handler) -> Callable[..., Any]:
        """For one call, on the thread that makes it."""
        return function

    def on_runner(self, handler: Handler) -> AbstractContextManager[None]:
        """For as long as a thread works for a plain handler."""
        return nullcontext()

    def close_connections(self, idle_for: float) -> None:
        """With 0 the worker has stopped, and none is kept from now on."""


def framework_for(handlers: Sequence[Handler], slots: int | None) -> Framework:
    """That of the process, however the database was opened. With no `slots`, the caller's own
    thread makes the calls, and its connections are left alone.
    """
    if "django.conf" not in sys.modules or not sys.modules["django.conf"].settings.configured:
        return Framework()
    django = import_module("onceward.integrations.django.handlers")
    framework: Framework = django.Requests(handlers, slots)
    return framework
