from contextlib import contextmanager

from tests.servers.common import free_port
from tests.servers.process import listening


@contextmanager
def redis_server(*options):
    """Run a Redis that stores nothing, and yield its URL."""
    port = free_port()
    arguments = ["--bind", "127.0.0.1", "--port", str(port), "--save", "", *options]
    with listening("redis-server", arguments, port, "apt-get install redis-server"):
        yield f"redis://127.0.0.1:{port}"
