# Generated from ../_async/runner.py by scripts/generate_sync.py.
"""One handler slot: takes a key's chain, and calls the handler on its messages in order."""

import asyncio
from time import monotonic

import msgspec

from onceward import events
from onceward.errors import Reject, Unavailable
from onceward.message import Message
from onceward.message.codec import decode
from onceward.stores.concurrency import breathe, settle, sleep
from onceward.stores.delivery import Row
from onceward.worker.channels import Feed, Results
from onceward.worker.gate import Gate
from onceward.worker.handler import Handler, log
from onceward.worker.scheduler import Chain

# How long a key keeps a slot while others wait, and a task keeps the event loop.
_TURN = 0.02

_decode_headers = msgspec.json.Decoder(dict[str, str]).decode


class Runner:
    def __init__(self, handler: Handler, feed: Feed, gate: Gate, results: Results) -> None:
        self._handler = handler
        self._feed = feed
        self._gate = gate
        self._results = results

    def run(self) -> None:
        # This loop is the cost of a message, hence the local names.
        feed, gate, results = self._feed, self._gate, self._results
        queue, function = self._handler.queue, self._handler.function
        done, give_back = results.done.append, results.returned.append
        turn_ends = 0.0
        while (chain := feed.get()) is not None:
            fresh = True
            while chain:
                now = monotonic()
                if now > turn_ends:
                    turn_ends = now + _TURN
                    if not fresh and not feed.empty():
                        feed.put([chain])
                        break
                    breathe()
                    now = monotonic()
                if now > gate.open_until and not self._wait_for_gate():
                    return
                fresh = False
                try:
                    row = chain.popleft()
                except IndexError:  # The pump has just withdrawn it.
                    continue
                try:
                    try:
                        payload = decode(row.payload)
                        headers = {} if row.headers is None else _decode_headers(row.headers)
                    except Exception as error:
                        raise Reject("The stored message cannot be decoded.") from error
                    outcome = function(
                        Message(row.id, queue, row.key, payload, headers, row.attempts + 1)
                    )
                    if outcome is not None:
                        settle(outcome)
                except BaseException as error:
                    self._fail(chain, row, error)
                    break
                done(row)
                if not gate.announced:
                    gate.announce()
            else:
                give_back(chain)
                if chain:  # It grew just now, and the pump may have looked already.
                    results.wake.set()

    def _wait_for_gate(self) -> bool:
        while delay := self._gate.wait_time():
            if self._gate.closed:
                return False
            sleep(delay)
        return True

    def _fail(self, chain: Chain, row: Row, error: BaseException) -> None:
        if isinstance(error, asyncio.CancelledError) and self._handler.is_async:
            task = asyncio.current_task()
            if task and task.cancelling():  # The loop is shutting down: no fault of the message.
                self._gate.close()
                chain.appendleft(row)
                raise error
        if isinstance(error, Unavailable):
            if self._gate.pause():
                log.warning("Delivery of %r is paused: %s", self._handler.queue, error)
                events.emit("queue.paused", queue=self._handler.queue, error=error)
            # To the back of the line, so that the next probe tries another key.
            chain.appendleft(row)
            self._feed.put([chain])
            self._results.wake.set()
            return
        self._gate.resume()
        self._results.failures.append(self._handler.judge(row, error))
        self._results.wake.set()
