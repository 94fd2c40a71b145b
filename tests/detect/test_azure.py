import hashlib
import os
import random
import subprocess
import sys
from pathlib import Path
from urllib.parse import urlencode

import pytest
from azure.servicebus import exceptions as bus
from azure.servicebus._pyamqp.error import AuthenticationException
from azure.storage.blob import BlobClient

from onceward import detect
from onceward.testing import Cut, FaultProxy
from tests.detect.support import ANY_DETECTOR, closed_port, raised, web_server
from tests.servers.azurite import azurite, connection_string

EXAMPLE = Path(__file__).parents[2] / "examples" / "backup_to_blob.py"


@pytest.fixture(scope="module")
def account(start):
    return start(azurite())


def download(url, name="ledger.bin", **key):
    settings = connection_string(url, **key)
    with BlobClient.from_connection_string(settings, "backups", name, retry_total=0) as blob:
        return blob.download_blob().readall()


def test_the_backup_example_survives_resets_in_mid_upload(account, tmp_path):
    content = random.Random(0).randbytes(8 << 20)
    (file := tmp_path / "ledger.bin").write_bytes(content)
    with FaultProxy(account) as proxy:
        cuts = [
            proxy.cut(Cut.REQUEST_LOST, matching=lambda request: len(request) > 2 << 20)
            for _ in range(2)
        ]
        environment = os.environ | {"AZURE_STORAGE_CONNECTION_STRING": connection_string(proxy.url)}
        command = [sys.executable, EXAMPLE, file, "backups"]
        result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert result.stdout == "Backed up ledger.bin to backups\n", result.stderr
    assert all(cut.fired and len(cut.request) < len(content) for cut in cuts)
    assert result.stderr.count("retrying in") == 2
    assert hashlib.sha256(download(account)).digest() == hashlib.sha256(content).digest()


def test_a_missing_blob_and_a_wrong_key_are_not_retried(account):
    missing, denied = raised(download, account, "missing"), raised(download, account, key="AAAA")
    assert (missing.status_code, denied.status_code) == (404, 403)
    assert not ANY_DETECTOR(missing)
    assert not ANY_DETECTOR(denied)


def test_unreachable_storage_is_transient_but_a_bad_certificate_is_not(self_signed):
    with closed_port() as port:
        assert detect.azure(raised(download, f"http://127.0.0.1:{port}/account"))
    with web_server(self_signed) as site:
        error = raised(download, f"{site}/200")
    assert "CERTIFICATE_VERIFY_FAILED" in str(error)
    assert not ANY_DETECTOR(error)


@pytest.mark.parametrize(
    ("status", "code", "transient"),
    [
        (503, "ServerBusy", True),
        (500, "OperationTimedOut", True),
        (409, "ContainerBeingDeleted", True),
        (409, "BlobAlreadyExists", False),
    ],
)
def test_storage_is_judged_by_status_and_code_and_its_hint_is_read(status, code, transient):
    headers = urlencode({"x-ms-error-code": code, "Retry-After": 4})
    with web_server() as site:

        def ask_for_failure(request):
            request.http_request.url = f"{site}/{status}?{headers}"

        blob = BlobClient(f"{site}/account", "backups", "a", retry_total=0)
        error = raised(blob.download_blob, raw_request_hook=ask_for_failure)
    assert detect.azure(error) == transient
    assert detect.azure.hint(error) == 4


@pytest.mark.parametrize(
    ("kind", "transient"),
    [
        (bus.ServiceBusConnectionError, True),
        (bus.ServiceBusCommunicationError, True),
        (bus.ServiceBusServerBusyError, True),
        (bus.OperationTimeoutError, True),
        (bus.SessionCannotBeLockedError, True),
        (bus.ServiceBusAuthenticationError, False),
        (bus.ServiceBusAuthorizationError, False),
        (bus.MessagingEntityDisabledError, False),
        (bus.MessageLockLostError, False),
        (bus.ServiceBusQuotaExceededError, False),
    ],
)
def test_service_bus_errors_are_judged_by_class(kind, transient):
    assert detect.azure(kind()) == transient


def test_a_service_bus_login_that_fails_as_a_connection_error_is_never_retried():
    """The SDK reports it so behind a custom endpoint."""
    denied = AuthenticationException(b"amqp:unauthorized-access")
    assert not ANY_DETECTOR(bus.ServiceBusConnectionError(error=denied))
