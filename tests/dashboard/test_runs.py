"""Workflows' runs in the dashboard, the commands and the metrics."""

import json
import re
import shlex
from html import unescape

import pytest
from prometheus_client import CollectorRegistry
from typer.testing import CliRunner

import onceward
from onceward.cli import app
from onceward.integrations import prometheus
from tests.dashboard.conftest import MARKUP
from tests.monitoring.support import value

RUN = {"workflow": "order", "id": MARKUP}


@onceward.workflow(name="order")
def order(flow, card: str):
    flow.step(MARKUP, lambda: "receipt-secret")
    return flow.wait("packed")


@onceward.workflow(name="order")
def changed(flow, card: str):
    flow.wait("other")


def work(db, workflow=order):
    worker = onceward.Worker(db)
    worker.add(workflow)
    worker.run(until_idle=True)


@pytest.fixture
def parked(db):
    db.run(order.using(id=MARKUP).start, "card-secret")
    work(db)
    db.run(order.signal, MARKUP, "early", "signal-secret")
    work(db, changed)


@pytest.fixture
def command(url):
    return lambda *words: CliRunner().invoke(app, [*words, "--db", url])


def test_the_pages_show_a_parked_run_and_move_it_on(db, client, parked):
    assert "1 run that cannot go on" in client.get("/").text
    [link] = re.findall(r'href="(/run\?[^"]*)"', client.get("/runs?state=parked").text)
    page = client.get(unescape(link)).text
    assert "where the code reaches" in page and not re.search("-secret|<script>alert", page)
    shown = client.get("/run", params=RUN | {"payload": 1}).text
    assert all(f"{each}-secret" in shown for each in ("card", "receipt", "signal"))
    assert client.get("/runs?id=nothing").status_code == 404
    assert "Resumed." in client.post("/run/resume", data=RUN).text
    assert client.post("/run/cancel", data=RUN).status_code == 400
    signal = RUN | {"name": "packed"}
    assert "not JSON" in client.post("/run/signal", data=signal | {"value": "label"}).text
    client.post("/run/signal", data=signal | {"value": '"label"'})
    work(db)
    assert order.result(db, MARKUP, 0) == "label"
    assert "All clear" in client.get("/").text


@pytest.mark.parametrize(("undo", "state"), [("", "waiting"), ("no", "cancelled")])
def test_a_page_cancels_a_parked_run(db, admin, client, parked, undo, state):
    client.post("/run/cancel", data=RUN | {"sure": 1, "undo": undo})
    assert admin.runs.get(MARKUP).state == state
    work(db)
    assert admin.runs.get(MARKUP).state == "cancelled"


def test_the_commands_show_a_parked_run_and_move_it_on(db, command, parked):
    assert "runs: 1 parked" in command("status").stdout
    check = command("status", "--check")
    assert (check.exit_code, check.stdout) == (3, "ALERT runs: 1 parked\n")
    shown = command("runs", "show", MARKUP).stdout
    assert "wait packed  waiting" in shown and "-secret" not in shown
    details = json.loads(command("runs", "show", MARKUP, "--payloads", "--json").stdout)
    assert details["arguments"] == {"card": "card-secret"}
    db.run(order.using(id="next").start, "card")
    first = command("runs", "list", "--limit=1")
    assert MARKUP in first.stdout and "next" not in first.stdout
    more = command(*shlex.split(re.search("`onceward (.*)`", first.stderr)[1]))
    assert more.stdout.startswith("next  order  running")
    missing = command("runs", "resume", "nothing")
    assert missing.exit_code == 1 and "There is no run 'nothing'" in missing.stderr
    command("runs", "resume", MARKUP)
    command("runs", "signal", MARKUP, "packed", "--value", '{"label": 1}')
    command("runs", "cancel", "next")
    work(db)
    assert order.result(db, MARKUP, 0) == {"label": 1}
    assert command("runs", "list", "--state=cancelled").stdout.startswith("next")
    assert command("status", "--check").exit_code == 0


def test_the_metrics_count_a_parked_run(db, request):
    registry = CollectorRegistry()
    prometheus.instrument(db, registry=registry)
    request.addfinalizer(lambda: prometheus.uninstrument(registry=registry))
    request.getfixturevalue("parked")
    assert [value(registry, "run_states", state=s) for s in ("parked", "dead")] == [1, 0]
    assert value(registry, "runs_ended_total", workflow="order", state="parked") == 1
