import ssl
from contextlib import ExitStack

import pytest

from tests.mail.support import make_certificate
from tests.servers import MissingServer
from tests.support import skip_for_missing


@pytest.fixture(autouse=True)
def no_proxy(monkeypatch):
    monkeypatch.setenv("no_proxy", "*")


@pytest.fixture(scope="session")
def certificate(tmp_path_factory):
    """A folder with a self-signed cert.pem and its key.pem."""
    folder = tmp_path_factory.mktemp("certificate")
    make_certificate(folder)
    return folder


@pytest.fixture(scope="session")
def self_signed(certificate):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate / "cert.pem", certificate / "key.pem")
    return context


@pytest.fixture(scope="module")
def start():
    """Enter a server's context until the module's tests are over."""
    with ExitStack() as stack:

        def enter(server):
            try:
                return stack.enter_context(server)
            except MissingServer as missing:
                skip_for_missing(str(missing))

        yield enter
