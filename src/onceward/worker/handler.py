"""A handler with its options, and the verdict on each of its failures."""

import logging
import traceback
from collections.abc import Callable
from datetime import timedelta
from typing import Any, TypedDict

from onceward import events
from onceward.errors import ConfigurationError, Reject
from onceward.message.outgoing import check_queue
from onceward.retrying import Policy, backoff, retry
from onceward.retrying.functions import is_async, is_generator
from onceward.retrying.policy import DefaultDeadline
from onceward.stores.delivery import Failure, Row

log = logging.getLogger("onceward.worker")

DEFAULT_RETRY = retry(
    on=Exception,
    attempts=None,
    deadline=timedelta(days=3),
    backoff=backoff.exponential(1, cap=3600),
)
_MAX_ERROR_LENGTH = 8000


class HandlerOptions(TypedDict, total=False):
    retry: Policy
    concurrency: int


class Handler:
    def __init__(
        self,
        queue: str,
        function: Callable[..., Any],
        *,
        retry: Policy = DEFAULT_RETRY,
        concurrency: int = 8,
    ) -> None:
        if not callable(function) or is_generator(function):
            raise ConfigurationError("A handler is a plain or async function, not a generator.")
        if not isinstance(retry, Policy):
            raise ConfigurationError("retry takes a policy made by onceward.retry(...).")
        if retry.on_result or retry.timeout or retry.budget or retry.breaker:
            raise ConfigurationError(
                "A handler's policy cannot have on_result, timeout, budget or breaker. "
                "Use that policy around the call inside the handler."
            )
        if type(concurrency) is not int or not 1 <= concurrency <= 4096:
            raise ConfigurationError(f"concurrency must be from 1 to 4096; got {concurrency!r}.")
        self.queue = check_queue(queue)
        self.function = function
        self.is_async = is_async(function)
        unchosen = isinstance(retry.deadline, DefaultDeadline)
        self.retry = retry.replace(deadline=DEFAULT_RETRY.deadline) if unchosen else retry
        self.concurrency = concurrency

    def judge(self, row: Row, error: BaseException) -> Failure:
        """Decide whether a failed message gets another attempt, and tell whoever listens."""
        attempts = row.attempts + 1
        try:
            delay = self._delay(row, attempts, error)
        except Exception:
            log.exception("The retry policy of %r failed; using the default.", self.queue)
            delay = DEFAULT_RETRY.next_delay(error, attempts, row.failing_for)
        # The error's text may quote the payload, so it goes to the database and not the log.
        log.log(
            logging.ERROR if delay is None else logging.WARNING,
            "Attempt %d of message %s on %r failed with %s; %s",
            *(attempts, row.id, self.queue, _locate(error)),
            "it is dead" if delay is None else f"retrying in {delay:.3g} s",
        )
        event = "message.dead" if delay is None else "message.retrying"
        events.emit(event, queue=self.queue, id=row.id, key=row.key, attempt=attempts, error=error)
        return Failure(row, attempts, describe(error), delay)

    def _delay(self, row: Row, attempts: int, error: BaseException) -> float | None:
        if isinstance(error, Reject) or not isinstance(error, Exception):
            return None
        delay = self.retry.next_delay(error, attempts, row.failing_for)
        if delay is not None and self.retry.on_retry:
            self.retry.on_retry(attempts, delay, error)
        return delay


def describe(error: BaseException) -> str:
    """The traceback, as text that any database can store."""
    text = "".join(traceback.format_exception(error))
    if len(text) > _MAX_ERROR_LENGTH:
        text = f"{text[: _MAX_ERROR_LENGTH // 2]}\n[...]\n{text[-_MAX_ERROR_LENGTH // 2 :]}"
    return text.replace("\0", "\\x00").encode(errors="backslashreplace").decode()


def _locate(error: BaseException) -> str:
    frames = list(traceback.walk_tb(error.__traceback__))
    place = f" at {frames[-1][0].f_code.co_filename}:{frames[-1][1]}" if frames else ""
    return type(error).__name__ + place
