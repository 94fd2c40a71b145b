import base64
from contextlib import contextmanager

from tests.servers.common import free_port
from tests.servers.process import listening

ACCOUNT = "onceward"
KEY = base64.b64encode(b"a key for tests alone").decode()


@contextmanager
def azurite():
    """Run Azurite's blob service in memory, and yield its account's URL."""
    port = free_port()
    arguments = (
        f"--blobHost 127.0.0.1 --blobPort {port} "
        "--skipApiVersionCheck --disableTelemetry --inMemoryPersistence --silent"
    )
    remedy = "npm install --global --prefix .venv azurite@3.35.0"
    accounts = f"{ACCOUNT}:{KEY}"
    with listening("azurite-blob", arguments.split(), port, remedy, AZURITE_ACCOUNTS=accounts):
        yield f"http://127.0.0.1:{port}/{ACCOUNT}"


def connection_string(url, key=KEY):
    return f"AccountName={ACCOUNT};AccountKey={key};BlobEndpoint={url}"
