"""An error from clean-up code can replace one that must end the call."""

import asyncio

import pytest

from onceward import OutcomeUnknown
from tests.retrying.forms import Script, at_once, every_form

FINAL = [KeyboardInterrupt, SystemExit, lambda: OutcomeUnknown.__new__(OutcomeUnknown)]


class FailsToCleanUp(Script):
    def __call__(self, fn=None):
        try:
            super().__call__(fn)
        finally:
            raise ConnectionResetError


@every_form
@pytest.mark.parametrize("final", FINAL)
def test_an_error_that_masks_a_final_one_is_not_retried(run, final):
    script = FailsToCleanUp(final())
    with pytest.raises(ConnectionResetError):
        run(at_once, script)
    assert script.calls == 1


def test_a_block_does_not_retry_an_error_that_masks_an_interrupt_in_its_own_frame():
    with pytest.raises(ConnectionResetError, match="KeyboardInterrupt"):
        for attempt in at_once:
            with attempt:
                try:
                    raise KeyboardInterrupt
                finally:
                    raise ConnectionResetError
    assert attempt.number == 1


@every_form
@pytest.mark.parametrize("final", FINAL)
def test_a_call_made_while_handling_a_final_error_is_retried(run, final):
    try:
        raise final()
    except BaseException:
        assert run(at_once, Script(OSError(), OSError())) == "done"


def test_a_block_run_while_handling_an_interrupt_is_retried():
    script = Script(OSError())
    try:
        raise KeyboardInterrupt
    except KeyboardInterrupt:
        for attempt in at_once:
            with attempt:
                script()
    assert script.calls == 2


def test_an_error_that_masks_a_cancellation_is_not_retried():
    script = Script()

    @at_once
    async def fetch():
        script()
        asyncio.current_task().cancel()
        try:
            await asyncio.Event().wait()
        finally:
            raise ConnectionResetError

    with pytest.raises(ConnectionResetError):
        asyncio.run(fetch())
    assert script.calls == 1


def test_a_time_out_inside_the_attempt_is_not_a_cancellation():
    @at_once
    async def fetch():
        async with asyncio.timeout(0):
            await asyncio.Event().wait()

    with pytest.raises(TimeoutError, match="3 attempts"):
        asyncio.run(fetch())
