"""The URLs that hosts hand out are read, and no URL's password is taken for something else."""

import random
import ssl
import traceback

import pytest
from pymongo.uri_parser import parse_uri

from onceward import ConfigurationError, Database
from onceward.destinations import open_destination
from onceward.stores import open_store
from onceward.stores.mysql import url as address
from onceward.stores.postgresql import url as postgresql_url


@pytest.mark.parametrize(
    ("query", "options"),
    [
        ("pgbouncer=true&connection_limit=1&schema=public", {}),
        ("sslmode=require&supa=base-pooler.x", {"sslmode": "require"}),
        ("channel_binding=require", {"channel_binding": "require"}),
        ("options=endpoint%3Dep-1", {"options": "endpoint=ep-1"}),
        ("ssl=true", {"sslmode": "require"}),
        ("sslmode=verify-full&ssl=true", {"sslmode": "verify-full"}),
        ("ssl=false", {"sslmode": "disable"}),
        ("sslmode=no-verify", {"sslmode": "require"}),
        ("user=admin@server", {"user": "admin@server"}),
    ],
)
def test_a_hosts_postgresql_url(query, options):
    assert postgresql_url.parse(f"db/shop?{query}") == {"host": "db", "dbname": "shop"} | options


@pytest.mark.parametrize(
    ("query", "verifies"),
    [
        ("ssl-mode=REQUIRED", False),
        ("useSSL=true&requireSSL=false&serverTimezone=UTC", False),
        ("sslaccept=strict", True),
        ('ssl={"rejectUnauthorized":true}', True),
        ("ssl=true&charset=utf8mb4", True),
        ("ssl-mode=VERIFY_IDENTITY", True),
        ("reconnect=true", None),
    ],
)
def test_a_hosts_mysql_url(query, verifies):
    tls = address.parse(f"db/shop?{query}").tls
    assert (tls and tls["ssl"].check_hostname) == verifies
    assert (tls and tls["ssl"].verify_mode == ssl.CERT_REQUIRED) == verifies


@pytest.mark.parametrize("scheme", ["postgresql", "mysql"])
@pytest.mark.parametrize("option", ["schema=shop", "ssl=perhaps", "sslidentity=me.p12"])
def test_an_option_that_is_refused_is_named(scheme, option):
    with pytest.raises(ConfigurationError, match=f"option {option.partition('=')[0]} "):
        open_store(f"{scheme}://app:secret@db/shop?{option}")


def printable(url):
    """What an error about the URL, or about connecting to it, could show."""
    scheme = url.partition(":")[0]
    try:
        if scheme in ("postgresql", "mysql", "mssql", "mongodb"):
            store = open_store(url)
        else:
            destination = open_destination(url, open_store("sqlite:///unused.db"))
    except ConfigurationError as error:
        return "".join(traceback.format_exception(error))
    if scheme == "postgresql":
        return str(store._find.args[0] | {"password": ""})
    if scheme == "mysql":
        return f"{store._address().host} {store._address().login['database']}"
    if scheme == "mongodb":
        return str(parse_uri(url)["nodelist"])
    if scheme == "https":
        return str(destination._target)
    # The others are read by the standard rules, so the host is whatever follows the login.
    return url.replace("?", "/").replace("#", "/").split("/")[2].rpartition("@")[2]


@pytest.mark.parametrize(
    "form",
    [
        *(f"{scheme}://app:{{}}@db/shop" for scheme in ("postgresql", "mysql", "mssql", "mongodb")),
        "postgresql://db?password={}",
        "smtps://app:{}@db",
        "amqp://app:{}@db/shop",
        "kafka://app:{}@db/shop",
        "https://app:{}@db/hook#secret=whsec_" + "A" * 32,
    ],
)
def test_no_part_of_a_password_is_printed(form):
    choose = random.Random(1).choice
    for _ in range(400):
        pieces = (
            choose(["", "12", "zq", "zq"]) + choose("@@//??#=:&")
            for _ in range(choose([1, 2, 3, 4]))
        )
        url = form.format("".join(pieces) + "zq")
        assert "zq" not in printable(url), url


@pytest.mark.parametrize("option", ["schema", "onceward_schema"])
def test_a_schema_in_a_postgresql_url_is_pointed_to_its_place(option):
    with pytest.raises(ConfigurationError, match="--onceward-schema"):
        Database(f"postgresql://127.0.0.1/shop?{option}=billing")
