"""The tests of the project in `studio`: `django.tasks`, and our own tasks in an installed app."""

import json
import os
import subprocess
import sys
from pathlib import Path
from uuid import uuid4

import pytest

from tests.backends import STORES
from tests.django_.databases import entry_for


@pytest.mark.parametrize("store", [s for s in ("sqlite", "postgresql", "mysql") if s in STORES])
def test_a_project_with_tasks_passes_its_tests(store, new_database, tmp_path):
    url = f"sqlite:///{tmp_path}/x" if store == "sqlite" else new_database(store)
    name = str(tmp_path / "test.db") if store == "sqlite" else f"test_{uuid4().hex}"
    databases = json.dumps({"default": entry_for(url) | {"TEST": {"NAME": name}}})
    result = subprocess.run(
        [sys.executable, "-m", "django", "test", "--noinput"],
        cwd=Path(__file__).with_name("studio"),
        env=os.environ | {"DJANGO_SETTINGS_MODULE": "settings", "STUDIO_DATABASES": databases},
        capture_output=True,
        text=True,
        timeout=100,
    )
    assert result.returncode == 0 and "Ran 12 tests" in result.stderr, result.stdout + result.stderr
