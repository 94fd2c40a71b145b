from onceward import events


def test_a_listener_hears_events_until_it_is_removed():
    heard = []
    with events.listen(lambda *event: heard.append(event)):
        events.emit("first", name="a field may be called name")
    events.emit("second")
    assert heard == [("first", {"name": "a field may be called name"})]


def test_a_failing_listener_is_logged_and_stops_nothing(caplog):
    heard = []
    with events.listen(lambda *_: 1 / 0), events.listen(lambda name, _: heard.append(name)):
        events.emit("tick")
    assert heard == ["tick"]
    assert "ZeroDivisionError" in caplog.text
