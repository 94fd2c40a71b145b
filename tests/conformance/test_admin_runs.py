"""What an operator sees of workflows' runs, and does to them."""

from decimal import Decimal

import pytest

import onceward
from onceward import Admin, ConfigurationError, NotFound, Reject, RunCancelled, Worker
from onceward.admin import RunSummary
from onceward.admin import runs as admin_runs

HOUR = 3600


class Shop:
    """Each call is noted, and fails while its name is in `broken`."""

    def __init__(self, db):
        self.db, self.runs, self.calls, self.broken = db, Admin(db).runs, [], set()

    def call(self, name):
        def function(*_):
            self.calls.append(name)
            if name in self.broken:
                raise Reject(f"{name} is broken")
            return Decimal("9.90")

        return function

    def start(self, workflow, *args, id="a"):
        self.db.run(workflow.using(id=id).start, *args)
        return self.work(workflow)

    def work(self, *workflows):
        worker = Worker(self.db)
        worker.add(*workflows)
        worker.run(until_idle=True)
        return self.runs.get("a")


@pytest.fixture
def shop(db):
    return Shop(db)


def steps(run):
    return [(step.kind, step.name, step.state) for step in run.steps]


def test_a_failed_run_goes_on_from_its_step_and_takes_an_operators_signal(shop, db):
    @onceward.workflow(name="order")
    def order(flow, card: str):
        flow.transaction("reserve", shop.call("reserve"))
        flow.step("charge", shop.call("charge"))
        return flow.wait("packed", HOUR)

    shop.broken = {"charge"}
    run = shop.start(order, "4111")
    assert steps(run) == [("transaction", "reserve", "done"), ("step", "charge", "failed")]
    assert run.state == "failed" and "charge is broken" in run.error
    assert "charge is broken" in run.steps[1].attempts[0].error
    assert "4111" not in repr(run) and "9.90" not in repr(run)
    shop.broken = set()
    shop.runs.resume("a")
    with pytest.raises(ConfigurationError, match="is running, and only a failed"):
        shop.runs.resume("a")
    run = shop.work(order)
    assert (run.state, run.error, len(run.steps[1].attempts)) == ("waiting", None, 1)
    assert (run.steps[2].due_at - run.steps[2].started_at).total_seconds() == pytest.approx(HOUR)
    shop.runs.signal("a", "packed", "label")
    assert [(s.name, s.value) for s in shop.runs.get("a").signals] == [("packed", None)]
    assert shop.work(order).state == "done"
    assert order.result(db, "a", 0) == "label"
    assert shop.calls == ["reserve", "charge", "charge"]
    run = shop.runs.get("a", payloads=True)
    assert (run.arguments, run.result, run.signals) == ({"card": "4111"}, "label", [])
    assert "9.90" in str(run.steps[0].value)
    for late in (lambda: shop.runs.signal("a", "packed"), lambda: shop.runs.cancel("a")):
        with pytest.raises(ConfigurationError, match="is done"):
            late()


@pytest.mark.by_url
def test_a_dead_run_resumes_only_its_undos_even_if_it_is_parked_among_them(shop, db):
    renamed = []

    @onceward.workflow(name="order")
    def order(flow):
        flow.transaction("other" if renamed else "one", shop.call("one"), undo=shop.call("-one"))
        flow.transaction("two", shop.call("two"), undo=shop.call("-two"))
        flow.wait("packed")

    shop.broken = {"-one"}
    shop.start(order)
    with pytest.raises(ConfigurationError, match="only a parked or dead run"):
        shop.runs.cancel("a", undo=False)
    shop.runs.cancel("a")
    assert shop.work(order).state == "dead" and shop.runs.summary() == RunSummary(dead=1)
    shop.broken, renamed = set(), [True]
    shop.runs.resume("a")
    assert "'one'" in shop.work(order).error and shop.runs.summary() == RunSummary(parked=1)
    renamed = []
    shop.runs.resume("a")
    assert shop.runs.get("a").state == "undoing"
    assert shop.work(order).state == "cancelled" and shop.runs.summary() == RunSummary()
    assert shop.calls == ["one", "two", "-two", "-one", "-one"]


@pytest.mark.by_url
def test_a_run_that_was_parked_while_undoing_does_not_go_forward_again(shop):
    @onceward.workflow(name="order")
    def order(flow):
        flow.transaction(name, shop.call("one"), undo=shop.call("-one"))
        shop.call("bug")()

    name, shop.broken = "one", {"bug", "-one"}
    assert shop.start(order).state == "dead"
    name, shop.broken = "other", set()
    shop.runs.resume("a")
    assert shop.work(order).state == "parked"
    name = "one"
    shop.runs.resume("a")
    assert shop.work(order).state == "failed" and shop.calls[-1] == "-one"
    with pytest.raises(ConfigurationError, match="an undo has run"):
        shop.runs.resume("a")


@pytest.mark.by_url
def test_a_parked_run_sleeps_on_once_resumed_and_can_be_given_up(shop, db):
    @onceward.workflow(name="order")
    def order(flow):
        flow.sleep(name, HOUR)

    def park():
        shop.runs.signal("a", "look")
        assert shop.work(order).state == "parked"

    name = "nap"
    shop.start(order)
    queue = Admin(db).status()["order"]
    assert (queue.delayed, queue.ready, queue.blocked, queue.oldest) == (1, 0, 0, None)
    name = "renamed"
    park()
    [finding] = [f for f in Admin(db).doctor() if f.check == "runs"]
    assert (finding.level, "1 parked" in finding.text) == ("warning", True)
    name = "nap"
    shop.runs.resume("a")
    assert shop.work(order).state == "sleeping"
    name = "renamed"
    park()
    shop.runs.cancel("a", undo=False)
    with pytest.raises(RunCancelled):
        order.result(db, "a", 0)


@pytest.mark.by_url
def test_a_failed_child_is_resumed_with_its_parent(shop, db):
    @onceward.workflow(name="part")
    def part(flow):
        return flow.step("make", shop.call("make"))

    @onceward.workflow(name="whole")
    def whole(flow):
        return flow.result(flow.start("part", part))

    shop.broken = {"make"}
    shop.start(whole)
    run = shop.work(whole, part)
    workflow, child = run.steps[0].child
    assert (run.state, shop.runs.get(child, workflow).parent) == ("failed", ("whole", "a"))
    with pytest.raises(ConfigurationError, match="resume the run 'a' of whole"):
        shop.runs.resume(child)
    shop.broken = set()
    shop.runs.resume("a")
    shop.work(whole, part)
    assert whole.result(db, "a", 0) == Decimal("9.90")


@pytest.mark.by_url
def test_a_resume_that_another_has_overtaken_changes_nothing(shop, monkeypatch):
    @onceward.workflow(name="order", keep=HOUR)
    def order(flow):
        flow.step("charge", shop.call("charge"))

    def overtaken(*args):
        monkeypatch.undo()
        writes = admin_runs.resuming(*args)
        shop.runs.resume("a")
        shop.work(order)
        return writes

    shop.broken = {"charge"}
    shop.start(order)
    monkeypatch.setattr("onceward.admin.run_repairs._TOO_CLOSE", HOUR + 1)
    with pytest.raises(ConfigurationError, match="about to be deleted"):
        shop.runs.resume("a")
    monkeypatch.undo()
    shop.broken = set()
    monkeypatch.setattr(admin_runs, "resuming", overtaken)
    shop.runs.resume("a")
    assert shop.work(order).state == "done" and order.result(shop.db, "a", 0) is None
    assert shop.calls == ["charge", "charge"]


@pytest.mark.by_url
def test_runs_are_paged_by_state_and_workflow_and_a_shared_id_needs_a_name(shop, db):
    one, two = (onceward.workflow(name=name)(lambda flow: None) for name in ("one", "two"))
    shop.start(two)
    ids = ["A", "a", "b c", "é"]
    db.run(lambda tx: [w.using(id=id).start(tx) for w in (one, two) for id in ids])
    running = [("one", id) for id in ids] + [("two", id) for id in ids if id != "a"]

    def paged(*filters):
        found, after = [], None
        while page := shop.runs.list(*filters, after=after, limit=3):
            found, after = found + [(run.workflow, run.id) for run in page], page[-1].cursor
        return found

    assert paged() == [*running, ("two", "a")]
    assert (paged("running"), paged("running", "one")) == (running, running[:4])
    assert paged(None, "two") == [*running[4:], ("two", "a")]
    with pytest.raises(ConfigurationError, match=r"one, two\. Name the workflow"):
        shop.runs.get("a")
    assert shop.runs.get("a", "two").state == "done"
    with pytest.raises(NotFound, match="no run 'a' of three"):
        shop.runs.cancel("a", "three")
    with pytest.raises(ConfigurationError, match="Did you mean 'parked'"):
        shop.runs.list("parkd")
    with pytest.raises(ConfigurationError, match="cursor"):
        shop.runs.list(after="a")
