import asyncio
import functools
import inspect
import subprocess
import sys
from datetime import timedelta

import pytest

from onceward import ConfigurationError, OutcomeUnknown, backoff, events, retry
from onceward.retrying import Detector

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


@pytest.fixture(params=FORMS)
def run(request):
    def run(policy, script):
        result = FORMS[request.param](policy, script)
        return asyncio.run(result) if inspect.iscoroutine(result) else result

    return run


@pytest.mark.parametrize("failures", [0, 1, 2])
def test_transient_errors_are_retried_until_success(run, failures):
    script = Script(*[OSError()] * failures)
    assert (run(at_once, script), script.calls) == ("done", failures + 1)


def test_the_last_error_is_raised_as_itself(run):
    last = OSError()
    with pytest.raises(OSError) as caught:
        run(at_once, Script(OSError(), OSError(), last))
    assert caught.value is last
    assert last.__context__ is None


def test_other_errors_are_not_retried(run):
    with pytest.raises(KeyError):
        run(at_once, Script(KeyError()))


def caused_by(cause):
    error = RuntimeError()
    error.__cause__ = cause
    return error


@pytest.mark.parametrize(
    "error",
    [
        KeyboardInterrupt(),
        asyncio.CancelledError(),
        OutcomeUnknown("token"),
        caused_by(caused_by(OutcomeUnknown("token"))),
        ExceptionGroup("tasks", [OSError(), caused_by(OutcomeUnknown("token"))]),
    ],
    ids=repr,
)
def test_some_errors_are_never_retried_whatever_the_detector_says(run, error):
    script = Script(error)
    with pytest.raises(type(error)):
        run(at_once.replace(on=lambda error: True), script)
    assert script.calls == 1


def test_a_call_made_while_handling_an_unknown_outcome_is_retried():
    try:
        raise OutcomeUnknown("token")
    except OutcomeUnknown:
        assert at_once.call(Script(OSError()), "resolved") == "resolved"


def test_a_cycle_of_causes_does_not_hang():
    error = OSError()
    error.__cause__ = caused_by(error)
    assert at_once.on(error)


def test_the_deadline_ends_unbounded_attempts(run):
    policy = retry(on=OSError, attempts=None, deadline=0.03, backoff=backoff.fixed(0.01))
    script = Script(*[OSError()] * 50)
    with pytest.raises(OSError):
        run(policy, script)
    assert script.calls <= 3


def test_no_wait_ends_after_the_deadline():
    policy = retry(on=OSError, deadline=timedelta(seconds=10), backoff=backoff.fixed(2))
    assert policy.next_delay(OSError(), 1, elapsed=8) == 2
    assert policy.next_delay(OSError(), 1, elapsed=8.1) is None
    assert policy.replace(attempts=None, deadline=None).next_delay(OSError(), 10**6, 1e9) == 2


def test_each_retry_is_reported_and_the_log_omits_the_errors_text(run, caplog):
    error, called, heard = OSError("secret"), [], []
    policy = at_once.replace(on_retry=lambda *args: called.append(args))
    with events.listen(lambda name, fields: heard.append((name, fields["attempt"]))):
        run(policy, Script(error, error))
    assert called == [(1, 0, error), (2, 0, error)]
    assert heard == [("retry", 1), ("retry", 2)]
    assert caplog.text.count("OSError") == 2
    assert "secret" not in caplog.text


async def test_cancelling_ends_the_wait_between_attempts():
    waiting = asyncio.Event()
    policy = retry(on=OSError, backoff=backoff.fixed(20), on_retry=lambda *_: waiting.set())
    script = Script(OSError())
    task = asyncio.create_task(policy.call(script.awaited))
    await waiting.wait()
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert script.calls == 1


def test_a_decorated_function_keeps_its_name_and_kind():
    decorated = at_once(in_an_async_loop)
    assert decorated.__name__ == "in_an_async_loop"
    assert inspect.signature(decorated) == inspect.signature(in_an_async_loop)
    assert inspect.iscoroutinefunction(decorated)
    assert inspect.iscoroutinefunction(at_once(functools.partial(in_an_async_loop, at_once)))


def test_a_generator_is_refused_rather_than_left_unguarded():
    with pytest.raises(ConfigurationError, match="generator"):
        at_once(lambda: (yield))


def test_detectors_compose_with_types_and_predicates():
    on = KeyError | Detector(OSError | EOFError) | (lambda error: error.args == ("busy",))
    assert all(map(on, [KeyError(), TimeoutError(), EOFError(), ValueError("busy")]))
    assert not on(ValueError("bad"))


@pytest.mark.parametrize(
    ("option", "value"),
    [
        ("on", "OSError"),
        ("on", OSError()),
        ("on", KeyboardInterrupt),
        ("on", asyncio.sleep),
        ("attempts", 0),
        ("attempts", 2.5),
        ("deadline", -1),
        ("deadline", "30s"),
        ("deadline", float("nan")),
        ("backoff", 2),
        ("backoff", backoff.exponential),
        ("on_retry", asyncio.sleep),
    ],
)
def test_a_bad_option_is_refused_by_name(option, value):
    with pytest.raises(ConfigurationError, match=f"^{option}"):
        retry(**{"on": OSError, option: value})


def test_retrying_imports_nothing_heavy():
    program = (
        "import sys; before = set(sys.modules); from onceward import detect, retry;"
        "retry(on=detect.postgresql | detect.sqlite)(len)(''); print(*set(sys.modules) - before)"
    )
    imported = set(subprocess.check_output([sys.executable, "-c", program], text=True).split())
    assert "onceward.retrying" in imported
    heavy = {"asyncio", "dataclasses", "inspect", "logging", "msgspec", "psycopg", "sqlite3"}
    assert not imported & heavy
