"""Every way to use a policy, and a function that fails on cue."""

import asyncio
import inspect

import pytest

from onceward import backoff, retry

at_once = retry(on=OSError, attempts=3, backoff=backoff.fixed(0))


class Script:
    """Raises each of its errors in turn, and then returns its argument."""

    def __init__(self, *errors):
        self.errors, self.calls = list(errors), 0

    def __call__(self, fn=None):  # named like call()'s own parameter, which must not clash
        self.calls += 1
        if self.errors:
            raise self.errors.pop(0)
        return fn

    async def awaited(self, fn=None):
        return self(fn)


def in_a_loop(policy, script):
    for attempt in policy:
        with attempt:
            result = script("done")
    return result


async def in_an_async_loop(policy, script):
    async for attempt in policy:
        with attempt:
            result = await script.awaited("done")
    return result


FORMS = {
    "decorator": lambda policy, script: policy(script)(fn="done"),
    "call": lambda policy, script: policy.call(script, fn="done"),
    "loop": in_a_loop,
    "async decorator": lambda policy, script: policy(script.awaited)(fn="done"),
    "async call": lambda policy, script: policy.call(script.awaited, fn="done"),
    "async loop": in_an_async_loop,
    "lambda returning a coroutine": lambda policy, script: policy(lambda: script.awaited("done"))(),
}


def _runner(name):
    def run(policy, script):
        result = FORMS[name](policy, script)
        return asyncio.run(result) if inspect.iscoroutine(result) else result

    return pytest.param(run, id=name)


every_form = pytest.mark.parametrize("run", [_runner(name) for name in FORMS])
