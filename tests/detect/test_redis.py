import asyncio

import pytest
import redis
import redis.asyncio

from onceward import detect
from onceward.testing import Cut, FaultProxy
from tests.detect.support import ANY_DETECTOR, closed_port, raised
from tests.servers import free_port
from tests.servers.redis import redis_server


def blocking(url, *command, **options):
    with redis.from_url(url, **options) as client:
        client.execute_command(*command)


def awaiting(url, *command, **options):
    async def run():
        async with redis.asyncio.from_url(url, **options) as client:
            await client.execute_command(*command)

    asyncio.run(run())


pytestmark = pytest.mark.parametrize("run", [blocking, awaiting])


@pytest.fixture(scope="module")
def cache(start):
    return start(redis_server())


def test_a_refused_reset_or_silent_connection_is_transient(run, cache):
    with closed_port() as port:
        assert detect.redis(raised(run, f"redis://127.0.0.1:{port}", "PING"))
    with FaultProxy(cache) as proxy:
        proxy.cut(Cut.REPLY_LOST, matching=b"PING")
        assert detect.azure(raised(run, proxy.url, "PING"))
    assert detect.redis(raised(run, cache, "BLPOP", "empty", 0, socket_timeout=0.05))


def test_a_demoted_primary_is_transient(run, start):
    with closed_port() as port:
        replica = start(redis_server("--replicaof", "127.0.0.1", str(port)))
        error = raised(run, replica, "SET", "key", 1)
        run(replica, "REPLICAOF", "NO", "ONE")
    assert isinstance(error, redis.ReadOnlyError)
    assert detect.redis(error)


def test_a_mistaken_command_is_not_retried(run, cache):
    run(cache, "SET", "word", "text")
    assert not ANY_DETECTOR(raised(run, cache, "INCR", "word"))


def test_a_wrong_or_missing_password_is_never_retried(run, start):
    url = start(redis_server("--requirepass", "right"))
    for password in ("wrong", None):
        error = raised(run, url, "PING", password=password)
        assert isinstance(error, redis.ConnectionError)
        assert not ANY_DETECTOR(error)


def test_a_self_signed_certificate_is_never_retried(run, start, certificate):
    port = free_port()
    files = ["--tls-cert-file", certificate / "cert.pem", "--tls-key-file", certificate / "key.pem"]
    start(redis_server("--tls-port", str(port), "--tls-auth-clients", "no", *files))
    error = raised(run, f"rediss://127.0.0.1:{port}", "PING")
    assert "CERTIFICATE_VERIFY_FAILED" in str(error)
    assert not ANY_DETECTOR(error)
