import subprocess
import sys

import pytest

import onceward


@pytest.mark.parametrize(
    "url",
    [
        "",
        "app.db",
        "oracle://app:hunter2@127.0.0.1/shop",
        "sqlite://app.db",
        "sqlite:///:memory:",
        "mysql://app:hunter2@127.0.0.1",
        "mysql://app:hunter2@127.0.0.1:port/shop",
        "mysql://app:123/hunter2@127.0.0.1/shop",
        "mysql://app:p@hunter2/x@127.0.0.1/shop",
        "mysql://app:hunter2@127.0.0.1/shop?colour=red",
        "postgresql://app:hunter2@127.0.0.1:port/shop",
        "postgresql://app:x@hunter2@127.0.0.1/shop",
        "postgresql://app:hunter2%zz@127.0.0.1/shop",
        "postgresql://app:p@hunter2/x@127.0.0.1/shop",
        "postgresql://app:123/hunter2@127.0.0.1/shop",
        "postgresql://app:hunter2/x@127.0.0.1/shop",
        "postgresql://app:hunter2@127.0.0.1/shop?colour=red",
    ],
)
def test_a_bad_url_is_refused_without_showing_its_password(url):
    with pytest.raises(onceward.ConfigurationError, match="://") as refused:
        onceward.Database(url)
    assert "hunter2" not in str(refused.value)
    assert refused.value.__context__ is None


def test_a_missing_driver_names_its_extra():
    script = (
        "import sys; sys.modules['psycopg'] = None\n"
        "import onceward; onceward.Database('postgresql://127.0.0.1/shop')"
    )
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "MissingDriver" in result.stderr
    assert "[postgresql] extra" in result.stderr


def test_only_migrate_creates_a_sqlite_file(tmp_path):
    db = onceward.Database(f"sqlite:///{tmp_path}/typo.db")
    with pytest.raises(onceward.SchemaError, match="no database at"):
        db.run(print)
    assert list(tmp_path.iterdir()) == []
