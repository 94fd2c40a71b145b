"""What no store changes about topics: refusals, the file, commands, the dashboard and metrics."""

import json

import pytest
from prometheus_client import CollectorRegistry

import onceward
from onceward import ConfigurationError, InvalidMessage
from onceward.integrations import prometheus
from tests.cli.conftest import cli, start  # noqa: F401
from tests.dashboard.conftest import _end_the_apps_threads, client, url  # noqa: F401


@pytest.mark.parametrize(
    ("call", "text"),
    [
        (lambda tx: tx.publish("a b", 1), "A topic's name"),
        (lambda tx: tx.publish("t", 1, name="doc", delay=1), "takes no name="),
        (lambda tx: tx.publish("t", 1, key="k", priority=1), "both a key and a priority"),
        (lambda tx: tx.publish("t", 1, headers="text"), "Headers map text"),
        (lambda tx: tx.publish_many("t", {"id": 1}), r"publish_many takes .* Use publish\."),
        (lambda tx: tx.subscribe("q", None), "A topic's name"),
        (lambda tx: tx.subscribe("q" * 96, "t"), "at most 95"),
    ],
)
def test_bad_input_is_refused(db, call, text):
    with pytest.raises(InvalidMessage, match=text):
        db.run(call)


def test_topics_are_a_list_in_code_and_in_a_file(db, tmp_path):
    with pytest.raises(ConfigurationError, match="list of names"):
        onceward.Worker(db).handler("q", topics="orders")(print)
    file = tmp_path / "onceward.toml"
    file.write_text('subscriptions.search = ["orders", "refunds"]')
    assert onceward.load_subscriptions(file) == {"search": ["orders", "refunds"]}
    for value, text in ('"orders"', "Expected a list"), ('["a b"]', "A topic's name"):
        file.write_text(f"subscriptions.search = {value}")
        with pytest.raises(ConfigurationError, match=f"subscriptions.search: {text}"):
            onceward.load_subscriptions(file)


def test_the_commands(db, url, cli):  # noqa: F811
    def run(*words):
        return cli(*words, ONCEWARD_DB=url)

    db.run(lambda tx: tx.publish("ordres", 1))
    checked = run("status", "--check")
    assert (checked.returncode, checked.stdout) == (
        3,
        "ALERT ordres: published to, with no subscriber\n",
    )
    assert run("topics", "subscribe", "search", "orders").returncode == 0
    assert "orders  search (no worker)\nordres  none (published to" in run("status").stdout
    assert run("relay", "audit", "stdout:", "--topic", "orders", "--until-idle").returncode == 0
    assert [run("topics", "unsubscribe", "search", "orders").returncode for _ in range(2)] == [0, 1]
    listed = json.loads(run("topics", "list", "--json").stdout)["topics"]
    assert listed["orders"] == {"queues": ["audit"], "unserved": ["audit"], "unheard": None}


def test_the_dashboard(db, client):  # noqa: F811
    form = {"queue": "search", "topic": "orders"}
    assert "No topics yet" in client.get("/topics").text
    db.run(lambda tx: tx.publish("orders", 1))
    assert all("No subscriber" in client.get(path).text for path in ("/", "/topics"))
    assert "No worker" in client.post("/topics/subscribe", data=form).text
    assert "All clear" in client.get("/").text
    assert client.post("/topics/subscribe", data=form | {"topic": "<b>"}).status_code == 400
    assert "No subscriber" in client.post("/topics/unsubscribe", data=form).text


def test_the_gauges(db):
    db.run(lambda tx: (tx.subscribe("search", "orders"), tx.publish("ordres", 1)))
    registry = CollectorRegistry()
    prometheus.instrument(db, registry=registry)
    try:
        samples = {
            (sample.name.removeprefix("onceward_topic_"), *sample.labels.values()): sample.value
            for family in registry.collect()
            for sample in family.samples
            if sample.name.startswith("onceward_topic_") and sample.value
        }
    finally:
        prometheus.uninstrument(registry=registry)
    assert samples == {("subscribers", "orders", "unserved"): 1, ("unheard", "ordres"): 1}
