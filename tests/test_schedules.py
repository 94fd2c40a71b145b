"""When ticks fall, what is refused, and what operators see. tests/conformance has the firing."""

import json
from datetime import UTC, datetime

import pytest
from prometheus_client import CollectorRegistry

import onceward
from onceward import Admin, ConfigurationError, Worker
from onceward.integrations import prometheus
from onceward.schedules.timing import check_timing, milliseconds
from tests.cli.conftest import cli, start  # noqa: F401
from tests.dashboard.conftest import MARKUP, _end_the_apps_threads, client, url  # noqa: F401
from tests.monitoring.support import value
from tests.support import query


def moment(text):
    return milliseconds(datetime.fromisoformat(text).timestamp())


@pytest.mark.parametrize(
    ("cron", "begin", "expected"),
    [
        ("30 2 * * *", "03-27T12:00+01", ["28 03:00+0200", "29 02:30+0200"]),
        ("0,30 2,3 * * *", "03-27T12:00+01", ["28 03:00+0200", "28 03:30+0200", "29 02:00+0200"]),
        ("30 * * * *", "03-28T01:00+01", ["28 01:30+0100", "28 03:30+0200"]),
        ("30 2 * * *", "10-30T12:00+02", ["31 02:30+0200", "01 02:30+0100"]),
        ("30 2 * * *", "10-31T02:10+01", ["01 02:30+0100"]),
        ("*/30 2 * 10 0L", "10-31T02:10+02", ["31 02:30+0200", "31 02:00+0100"]),
        ("@hourly", "10-31T01:30+02", ["31 02:00+0200", "31 02:00+0100", "31 03:00+0100"]),
    ],
)
def test_each_change_of_daylight_saving_loses_and_repeats_no_tick(cron, begin, expected):
    timing, ticks = check_timing(cron, None, "Europe/Paris"), [moment(f"2027-{begin}:00")]
    for _ in expected:
        ticks.append(timing.after(ticks[-1], 0))
    assert [f"{timing.local(tick):%d %H:%M%z}" for tick in ticks[1:]] == expected


@pytest.mark.parametrize(
    ("tz", "day"),
    [
        *(("Europe/Paris", day) for day in ("03-27", "10-30")),
        *(("America/Santiago", day) for day in ("04-03", "09-04")),  # It changes at midnight,
        *(("Australia/Lord_Howe", day) for day in ("04-03", "10-02")),  # and this by half an hour.
    ],
)
def test_a_wildcard_fires_whenever_the_wall_clock_matches(tz, day):
    timing, begin = check_timing("*/20 0-3,23 * * *", None, tz), moment(f"2027-{day}T00:00+00:00")
    moments = range(begin, begin + 2 * 86_400_000, 600_000)
    clock = {each: timing.local(each) for each in moments}
    ticks = [each for each, t in clock.items() if t.minute % 20 == 0 and t.hour in (0, 1, 2, 3, 23)]
    for each in moments[: moments.index(ticks[-1])]:
        assert timing.after(each, 0) == min(tick for tick in ticks if tick > each)


@pytest.mark.parametrize("tz", ["Europe/Paris", "America/Santiago", "Australia/Lord_Howe"])
@pytest.mark.parametrize("cron", ["30 2 * * *", "0 0 * * *", "*/20 0,3 * * *"])
def test_the_latest_tick_is_the_one_that_stepping_reaches(cron, tz):
    timing = check_timing(cron, None, tz)
    ticks = [timing.after(moment("2027-01-01T00:00+00:00") - 43_200_000, 0)]
    while ticks[-1] < moment("2028-01-01T00:00+00:00"):
        ticks.append(timing.after(ticks[-1], 0))
    for n in range(1, len(ticks), 7):
        assert timing.latest(ticks[0], ticks[n] - 1, 0) == ticks[n - 1]
        assert timing.latest(ticks[0], ticks[n], 0) == ticks[n]


@pytest.mark.parametrize(
    ("weekdays", "days"),
    [("Sat-Sun", [2, 3, 9]), ("5-sun", [1, 2, 3]), ("sun-sun", [3, 10, 17])],
)
def test_a_range_of_weekdays_may_end_on_sunday(weekdays, days):
    timing, tick = check_timing(f"0 9 * * {weekdays}", None, None), moment("2027-01-01T00:00+00:00")
    assert [timing.local(tick := timing.after(tick, 0)).day for _ in days] == days


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({}, "one of cron= and every="),
        ({"cron": "@daily", "every": 1}, "one of cron= and every="),
        ({"cron": "61 * * * *"}, "Bad minute"),
        ({"cron": "* * * *"}, "has 4"),
        ({"cron": "0 0 3 * * *"}, "has 6"),
        ({"cron": "0 0 30 2 *"}, "Bad day-of-month"),
        ({"cron": "0 0 */30 2 mon#5"}, "never fires"),
        ({"cron": "*/30 2 * 3 0L", "tz": "Europe/Paris"}, "never fires"),
        ({"cron": "0 0 * * 5#1/2"}, "cron text"),
        ({"cron": "0 0 * * ²L"}, "cron text"),
        ({"cron": "@dayly"}, "@daily"),
        ({"cron": "@reboot"}, "Choose from '@annually', '@daily'"),
        ({"cron": "*/90 * * * *"}, "minute field is at most 60"),
        ({"cron": "0 1,*/48 * * *"}, "hour field is at most 24"),
        ({"cron": "@daily", "priority": 1}, "take no priority"),
        ({"cron": 5}, "is text"),
        ({"cron": "@daily", "tz": "Europe/Pariss"}, "such as 'Europe/Paris'"),
        *(
            ({"cron": "@daily", "tz": tz}, "time zone")
            for tz in ("", "Europe", "../x", "localtime")
        ),
        ({"every": 60, "tz": UTC}, "Drop tz="),
        *(({"every": every}, "every must") for every in (0, -1, "5m", True, 1e12)),
        ({"every": 1, "missed": "none"}, "missed is"),
        ({"every": 1, "paylod": 1}, "payload"),
        ({"every": 1, "payload": "x" * 70_000}, "at most 65,536 bytes"),
        ({"every": 1, "headers": {"due": "now"}}, "its own header"),
    ],
)
def test_a_mistake_is_refused_where_it_is_declared(db, options, words):
    with pytest.raises(onceward.OncewardError, match=words):
        Worker(db).schedule("name", "queue", **options)


def test_a_file_declares_schedules_and_its_errors_name_their_place(db, tmp_path):
    file, worker = tmp_path / "onceward.toml", Worker(db)
    file.write_text('[schedules.a]\nqueue = "q"\nevery = "5m"\npayload = { n = 1 }')
    for name, settings in onceward.load_schedules(file).items():
        worker.schedule(name, **settings)
    with pytest.raises(ConfigurationError, match="named 'a' already"):
        worker.schedule("a", "q", every=300)
    worker.run(until_idle=True)
    assert Admin(db).schedules.get("a").every == 300
    file.write_text('[schedules.a]\nqueue = "q"\ncron = "0 25 * * *"')
    with pytest.raises(ConfigurationError, match=r"schedules\.a: Bad hour"):
        onceward.load_schedules(file)


def test_a_zone_that_this_worker_lacks_stops_only_that_schedule(db, url, caplog):  # noqa: F811
    db.run(lambda tx: tx.schedule("far", "q", cron="@daily", tz="Asia/Tokyo"))
    db.run(lambda tx: tx.schedule("near", "q", cron="@daily"))
    query(url, "update onceward_schedules set settings = replace(settings, 'Tokyo', 'Newtown')")
    query(url, "update onceward_schedules set next_at = 1, due_at = 1")
    worker, seen = Worker(db), []
    worker.handler("q")(seen.append)
    worker.run(until_idle=True)
    assert [message.key for message in seen] == ["schedule:near"]
    assert "cannot fire the schedule 'far'" in caplog.text


def test_operators_see_an_overdue_orphan_everywhere_and_can_remove_it(db, url, cli):  # noqa: F811
    worker, registry = Worker(db), CollectorRegistry()
    worker.schedule("nightly", "reports", cron="0 3 * * *", tz="Europe/Paris")
    prometheus.instrument(db, registry=registry)
    try:
        worker.run(until_idle=True)
        assert "waits until" in cli("schedules", "fire", "nightly", "--db", url).stderr
        worker.run(until_idle=True)
        query(url, "update onceward_schedules set next_at = 1, due_at = 1")
        assert value(registry, "ticks_total", queue="reports") == 1
        assert value(registry, "schedule_states", state="orphaned") == 1
        assert value(registry, "schedule_late_seconds") > 60
    finally:
        prometheus.uninstrument(registry=registry)
    assert [f.level for f in Admin(db).doctor() if f.check == "schedules"] == ["error", "warning"]
    status = json.loads(cli("status", "--check", "--json", "--db", url).stdout)
    assert (status["schedules"]["orphaned"], status["alerts"][-1]["check"]) == (1, "late")
    listed = cli("schedules", "list", "--db", url).stdout
    assert "nightly  to reports  0 3 * * * in Europe/Paris" in listed and "orphaned" in listed
    assert [cli("schedules", "remove", "nightly", "--db", url).returncode for _ in "12"] == [0, 1]


def test_the_overview_is_not_all_clear_while_a_schedule_does_not_fire(db, url, client):  # noqa: F811
    db.run(lambda tx: tx.schedule("made", "reports", every=3600))
    assert "All clear" in client.get("/").text
    query(url, "update onceward_schedules set next_at = 1, due_at = 1")
    page = client.get("/").text
    assert "Overdue" in page and "Orphaned" not in page

    worker = Worker(db)
    worker.schedule("made", "reports", every=60)
    worker.run(until_idle=True)
    page = client.get("/").text
    assert "1 schedule that no running worker declares" in page and "Overdue" not in page


def test_the_dashboard_pauses_fires_resumes_and_removes(db, client):  # noqa: F811
    db.run(lambda tx: tx.schedule(MARKUP, "reports", every=3600))

    def post(action):
        return client.post(f"/schedules/{action}", data={"schedule": MARKUP})

    page = client.get("/schedules").text
    assert "every 3,600 s" in page and "<script>alert" not in page
    assert post("remove").status_code == 400
    assert "Firing" in post("fire").text
    assert ">Resume<" in post("pause").text and ">Pause<" in post("resume").text
    post("pause")
    assert "No schedules" in post("remove").text
    assert post("fire").status_code == 404
