"""examples/shop works as docs/django.md says."""

import json
import os
import subprocess
import sys
from pathlib import Path
from urllib.parse import urlsplit

import pytest

MANAGE = Path(__file__).parents[2] / "examples/shop/manage.py"
BUY = """
from django.test import Client
for key in "aab":
    Client(SERVER_NAME="localhost").post("/buy/teapot", headers={"Idempotency-Key": key})
"""


@pytest.fixture
def manage(url, tmp_path):
    env = {name: value for name, value in os.environ.items() if not name.startswith("PG")}
    if (parts := urlsplit(url)).scheme != "sqlite":
        env |= {"PGHOST": parts.hostname, "PGPORT": str(parts.port), "PGUSER": parts.username}
        env |= {"PGDATABASE": parts.path[1:], "PGPASSWORD": parts.password or ""}

    def manage(*args):
        command = [sys.executable, MANAGE, *args]
        result = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
        assert result.returncode == 0, result.stderr
        return result

    return manage


def test_each_order_is_taken_and_shipped_once(manage):
    manage("migrate")
    manage("shell", "-c", BUY)
    assert (
        json.loads(manage("onceward", "status", "--json").stdout)["queues"]["shipping"]["ready"]
        == 2
    )
    shipped = manage("onceward", "work", "shop.workers:worker", "--until-idle").stdout
    assert shipped == "Shipped order 1\nShipped order 2\n"


def test_its_own_tests_pass_in_djangos_test_database(manage):
    """On SQLite, that database is in memory."""
    report = manage("test", "shop").stderr
    assert "Ran 3 tests" in report and "\nOK\n" in report


def test_several_processes_share_the_queue(manage):
    manage("migrate")
    manage("shell", "-c", BUY)
    options = ["--until-idle", "--processes", "2", "--queues", "shipping", "--slots", "4"]
    shipped = manage("onceward", "work", "shop.workers:worker", *options).stdout
    assert sorted(shipped.splitlines()) == ["Shipped order 1", "Shipped order 2"]
