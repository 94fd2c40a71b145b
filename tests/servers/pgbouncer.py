import os
import tempfile
from contextlib import contextmanager
from urllib.parse import urlsplit

from tests.servers.common import free_port
from tests.servers.process import listening


@contextmanager
def pgbouncer(url, server_connections):
    """Pool the database at `url` in transaction mode, and yield the URL to use in its place."""
    server, port = urlsplit(url), free_port()
    with tempfile.NamedTemporaryFile("w", suffix=".ini") as settings:
        settings.write(
            "[databases]\n"
            f"* = host=127.0.0.1 port={server.port} user={server.username}\n"
            "[pgbouncer]\n"
            f"listen_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
            f"auth_type = any\npool_mode = transaction\ndefault_pool_size = {server_connections}\n"
        )
        settings.flush()
        # PgBouncer refuses to run as root.
        user = ["--user", "postgres"] if os.geteuid() == 0 else []
        with listening("pgbouncer", [*user, settings.name], port, "apt-get install pgbouncer"):
            yield f"postgresql://{server.username}@127.0.0.1:{port}{server.path}"
