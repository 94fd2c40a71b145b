import json

import pytest


@pytest.fixture
def url(tmp_path):
    return f"sqlite:///{tmp_path / 'test.db'}"


def test_status_has_a_row_for_each_priority(db, url, cli):
    id, *_ = db.run(lambda tx: [tx.enqueue("mail", 1, priority=n) for n in (10, -5, -5)])
    queue, *rows = (line.split() for line in cli("status", "--db", url).stdout.splitlines()[1:])
    assert (queue[:2], rows) == (["mail", "3"], [["priority", "10", "1"], ["priority", "-5", "2"]])
    [(name, status)] = json.loads(cli("status", "--json", "--db", url).stdout)["queues"].items()
    assert (name, status["priorities"]) == ("mail", {"10": 1, "-5": 2})
    assert "priority 10" in cli("show", "mail", id, "--db", url).stdout
