import smtplib
import ssl

import pytest
from aiosmtpd.controller import Controller
from aiosmtpd.smtp import AuthResult

from onceward import detect
from onceward.testing import Cut, FaultProxy
from tests.detect.support import ANY_DETECTOR, closed_port, raised
from tests.servers import free_port


class AnswersAsAsked:
    """Refuses 450@example.org with 450, and a mail that says "554" with 554."""

    async def handle_RCPT(self, server, session, envelope, address, options):
        envelope.rcpt_tos.append(address)
        return f"{address[:3]} as asked"

    async def handle_DATA(self, server, session, envelope):
        return f"{envelope.content[:3].decode()} as asked"


@pytest.fixture(scope="module")
def port(self_signed):
    server = Controller(
        AnswersAsAsked(),
        hostname="127.0.0.1",
        port=free_port(),
        server_hostname="localhost",
        tls_context=self_signed,
        auth_require_tls=False,
        authenticator=lambda *_: AuthResult(success=False, handled=False),
    )
    server.start()
    yield server.port
    server.stop()


def connect(port):
    return smtplib.SMTP("127.0.0.1", port, "localhost", timeout=10)


def send(port, recipients=(250,), text="250"):
    with connect(port) as client:
        client.sendmail("a@example.org", [f"{code}@example.org" for code in recipients], text)


def test_4xx_is_transient_and_5xx_is_not(port):
    assert detect.smtp(raised(send, port, text="451"))
    assert detect.smtp(raised(send, port, [450, 452]))
    assert not ANY_DETECTOR(raised(send, port, text="554"))
    assert not ANY_DETECTOR(raised(send, port, [450, 550]))


def test_a_refused_or_reset_connection_is_transient(port):
    with closed_port() as closed:
        assert detect.smtp(raised(send, closed))
    with FaultProxy(f"smtp://127.0.0.1:{port}") as proxy:
        proxy.cut(Cut.REQUEST_LOST, matching=b"250@example.org")
        assert detect.smtp(raised(send, proxy.port))


def test_a_wrong_password_is_never_retried(port):
    with connect(port) as client:
        error = raised(client.login, "shop", "wrong")
    assert isinstance(error, smtplib.SMTPAuthenticationError)
    assert not ANY_DETECTOR(error)


def test_a_self_signed_certificate_is_never_retried(port):
    client = connect(port)
    error = raised(client.starttls, context=ssl.create_default_context())
    client.close()
    assert isinstance(error, ssl.SSLCertVerificationError)
    assert not ANY_DETECTOR(error)
