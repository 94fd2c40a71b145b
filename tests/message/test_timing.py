from datetime import UTC, date, datetime, timedelta

import pytest

from onceward import InvalidMessage
from onceward.message import outgoing

NOW = datetime.now(UTC)


@pytest.mark.parametrize(
    ("options", "text"),
    [
        ({"at": datetime(2030, 1, 1)}, "with a time zone"),
        ({"at": date(2030, 1, 1)}, "takes a datetime, not date"),
        ({"at": 60}, "use delay="),
        ({"at": NOW + timedelta(days=4000)}, "at most ten years"),
        ({"at": NOW, "delay": 1}, "not both"),
        ({"delay": NOW}, "use at="),
        ({"name": "doc"}, "needs delay= or at="),
        ({"name": "", "delay": 1}, "A name is 1 to 255"),
        ({"name": "doc", "delay": 1, "dedupe": "doc"}, "Drop one"),
        ({"max_delay": 60, "delay": 1}, "Add a name"),
        ({"priority": 1, "key": "a"}, "both a key and a priority"),
        ({"priority": 101}, "from -100 to 100"),
        ({"priority": True}, "whole number"),
    ],
)
def test_a_mistake_names_its_remedy(options, text):
    with pytest.raises(InvalidMessage, match=text):
        outgoing.one("events", 1, **options)


@pytest.mark.parametrize("form", [list, iter])
def test_each_of_many_gets_its_name_from_a_function(form):
    assert outgoing.many("events", form([1, 2]), delay=1, name=lambda n: n * 2).names == ["2", "4"]
    with pytest.raises(InvalidMessage, match="name is a function"):
        outgoing.many("events", form([1, 2]), delay=1, name="doc")
