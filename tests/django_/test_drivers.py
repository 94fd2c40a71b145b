"""Django can be configured once in a process, so each driver's cases get their own."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize("driver", ["sqlite3", "psycopg", "psycopg2"])
def test_the_cases_hold(driver, request, tmp_path):
    if driver == "sqlite3":
        url = f"sqlite:///{tmp_path / 'test.db'}"
    else:
        url = request.getfixturevalue("postgres_url")
    files = (
        ["cases.py"]
        if driver == "sqlite3"
        else ["cases.py", "cases_postgresql.py", "cases_schema.py"]
    )
    command = [sys.executable, "-m", "pytest", "-q", "--noconftest", "--tb=short", "--timeout=40"]
    command += ["-p", "no:cacheprovider", "-p", "tests.django_.project"]
    command += [
        f"tests/django_/{name}"
        for name in [
            *files,
            "cases_mail.py",
            "cases_nesting.py",
            "cases_views.py",
            "cases_private.py",
        ]
    ]
    env = os.environ | {"CASES_DRIVER": driver, "CASES_URL": url}
    result = subprocess.run(command, cwd=ROOT, env=env, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
