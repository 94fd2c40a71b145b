import sqlite3
import subprocess
import sys
from contextlib import closing, nullcontext

import pytest
from opentelemetry import baggage, context, trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

import onceward
from onceward import mail
from onceward.integrations import opentelemetry
from onceward.message.outgoing import MAX_HEADER_BYTES
from tests.support import deliver

THEIRS = f"00-{'a' * 32}-{'b' * 16}-01"


class Tracing:
    def __init__(self):
        self.provider, self.exporter = TracerProvider(), InMemorySpanExporter()
        self.provider.add_span_processor(SimpleSpanProcessor(self.exporter))

    def request(self):
        return self.provider.get_tracer("app").start_as_current_span("request")

    @property
    def consumed(self):
        return [s for s in self.exporter.get_finished_spans() if s.kind is trace.SpanKind.CONSUMER]


@pytest.fixture
def tracing():
    tracing = Tracing()
    opentelemetry.instrument(tracing.provider)
    yield tracing
    opentelemetry.uninstrument()


def work(db, handler, **options):
    worker = onceward.Worker(db)
    worker.handler("events", **options)(handler)
    worker.run(until_idle=True)


def test_every_way_to_enqueue_carries_the_request(db, url, tracing):
    parts = {"sender": "a@example.com", "to": "b@example.com", "subject": "Hi", "text": "Hi"}
    with tracing.request() as request:
        db.run(lambda tx: tx.enqueue("events", 1))
        db.run(lambda tx: tx.enqueue_many("events", [2, 3], dedupe=str))
        db.run(lambda tx: mail.send(tx, queue="events", **parts))
        with closing(sqlite3.connect(url.removeprefix("sqlite:///"))) as own, own:
            own.execute("begin")
            onceward.join(own).enqueue("events", 4)
    deliver(url)
    assert [span.parent.span_id for span in tracing.consumed] == [request.context.span_id] * 5


def test_django_carries_the_request(url, tracing):
    script = f"""
import django
from django.conf import settings
from django.core.management import call_command
from opentelemetry import context, propagate
from onceward.integrations.opentelemetry import instrument

database = {{"ENGINE": "django.db.backends.sqlite3", "NAME": {url.removeprefix("sqlite:///")!r}}}
apps = ["onceward.integrations.django"]
settings.configure(DATABASES={{"default": database}}, INSTALLED_APPS=apps)
django.setup()
call_command("migrate")
from onceward.integrations.django import atomic, enqueue
instrument()
context.attach(propagate.extract({{"traceparent": {THEIRS!r}}}))
atomic(lambda: enqueue("events", 1))()
"""
    subprocess.run([sys.executable, "-c", script], check=True, timeout=60)
    assert [message.headers for message in deliver(url)] == [{"traceparent": THEIRS}]


@pytest.mark.parametrize("options", [{}, {"timeout": 30}, {"transactional": True}], ids=str)
@pytest.mark.parametrize("is_async", [False, True])
def test_a_handler_runs_inside_its_span(db, tracing, options, is_async):
    inside = []

    def handle(*args):
        inside.append(trace.get_current_span().get_span_context())

    async def async_handle(*args):
        handle()

    with tracing.request() as request:
        id = db.run(lambda tx: tx.enqueue("events", 1))
    work(db, async_handle if is_async else handle, **options)
    [span] = tracing.consumed
    assert inside == [span.context]
    assert (span.name, span.parent.span_id) == ("process events", request.context.span_id)
    assert span.attributes["messaging.message.id"] == id


def test_a_batch_links_to_each_request_once(db, tracing):
    requests = []
    for _ in range(2):
        with tracing.request() as request:
            db.run(lambda tx: tx.enqueue_many("events", [1, 2], key="k"))
        requests.append(request.context.span_id)
    db.run(lambda tx: tx.enqueue("events", 3, key="k"))
    work(db, len, batch=10, concurrency=1)
    [span] = tracing.consumed
    assert span.parent is None
    assert [link.context.span_id for link in span.links] == requests


def test_the_request_survives_a_relay_to_another_database(db, tmp_path, tracing):
    far = f"sqlite:///{tmp_path / 'far.db'}"
    with onceward.Database(far) as other:
        other.migrate()
    with tracing.request() as request:
        db.run(lambda tx: tx.enqueue("events", 1))
    worker = onceward.Worker(db)
    worker.relay("events", far)
    worker.run(until_idle=True)
    deliver(far)
    relayed, handled = tracing.consumed
    assert relayed.links[0].context.span_id == handled.parent.span_id == request.context.span_id


def test_own_headers_stay_and_baggage_stays_behind(db, url, tracing):
    full = {"full": "x" * (MAX_HEADER_BYTES - 20)}
    given = [{"tenant": "7"}, {"TraceParent": THEIRS}, {"traceparent": "nonsense"}, full]
    token = context.attach(baggage.set_baggage("user", "secret"))
    with tracing.request():
        db.run(lambda tx: [tx.enqueue("events", 1, key="k", headers=own) for own in given])
    context.detach(token)
    first, *rest = [message.headers for message in deliver(url)]
    assert (first.keys(), given[0]) == ({"tenant", "traceparent"}, {"tenant": "7"})
    assert rest == given[1:]
    assert tracing.consumed[1].parent.span_id == int("b" * 16, 16)


def test_a_failed_span_has_the_type_of_the_error_and_no_text(db, tracing):
    def reject(message):
        raise onceward.Reject(message.payload)

    db.run(lambda tx: tx.enqueue("events", "secret", key="secret"))
    work(db, reject)
    [span] = tracing.consumed
    assert (span.status.is_ok, span.attributes["error.type"]) == (False, "Reject")
    assert "secret" not in span.to_json()


@pytest.mark.parametrize("in_a_request", [True, False])
def test_one_trace_follows_a_run(db, tracing, in_a_request):
    failures = [OSError("secret")]

    def flaky():
        if failures:
            raise failures.pop()

    @onceward.workflow(name="part")
    async def part(flow):
        await flow.transaction("make", lambda tx: None)

    at_once = onceward.retry(on=OSError, backoff=onceward.backoff.fixed(0))

    @onceward.workflow(name="whole", retry=at_once)
    def whole(flow):
        flow.sleep("nap", 0)
        flow.wait("go")
        flow.step("flaky", flaky)
        flow.result(flow.start("part", part))
        flow.step("last", int)

    def work():
        worker = onceward.Worker(db)
        worker.add(whole, part)
        worker.run(until_idle=True)

    with tracing.request() if in_a_request else nullcontext():
        run = db.run(whole.start)
    work()
    with tracing.request() as other:
        db.run(whole.signal, run, "go")
    work()
    whole.result(db, run, 0)
    spans = [s for s in tracing.exporter.get_finished_spans() if "onceward.run" in s.attributes]
    assert {span.context.trace_id for span in spans} == {spans[0].context.trace_id}
    assert [span.name for span in spans if not span.name.startswith("run ")] == [
        *("start whole", "step flaky", "step flaky", "start part", "transaction make", "step last")
    ]
    [failed] = [span for span in spans if not span.status.is_ok]
    assert failed.attributes["error.type"] == "OSError" and "secret" not in failed.to_json()
    [link] = [link for span in spans for link in span.links]
    assert link.context.trace_id == other.get_span_context().trace_id
