import socket
import ssl
from contextlib import ExitStack

import pytest
from aiosmtpd.controller import Controller

import onceward
from onceward.destinations import open_destination
from tests.mail.support import make_certificate


class Mailbox:
    """An SMTP handler that keeps what it accepts. `script` holds replies to give once each."""

    def __init__(self):
        self.mails = []
        self.peers = set()
        self.script = {}
        self.always = {}
        self.pipelining = False

    @property
    def recipients(self):
        return [recipient for mail in self.mails for recipient in mail.rcpt_tos]

    def _scripted(self, step, server):
        reply = self.script.pop(step, None) or self.always.get(step)
        if reply == "hang up":
            server.transport.abort()
        return reply

    async def handle_EHLO(self, server, session, envelope, hostname, responses):
        session.host_name = hostname
        return [responses[0], *["250-PIPELINING"] * self.pipelining, *responses[1:]]

    async def handle_MAIL(self, server, session, envelope, address, options):
        if reply := self._scripted("MAIL", server):
            return reply
        envelope.mail_from = address
        return "250 OK"

    async def handle_RCPT(self, server, session, envelope, address, options):
        if reply := self._scripted(address, server):
            return reply
        envelope.rcpt_tos.append(address)
        return "250 OK"

    async def handle_DATA(self, server, session, envelope):
        if reply := self._scripted("DATA", server):
            return reply
        self.mails.append(envelope)
        self.peers.add(session.peer)
        return await self.after_content(server) or "250 OK"

    async def after_content(self, server):
        return self._scripted("accepted", server)

    async def handle_QUIT(self, server, session, envelope):
        return self._scripted("QUIT", server) or "221 Bye"


@pytest.fixture
def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@pytest.fixture
def serve(free_port):
    """Start an SMTP server on `free_port` with aiosmtpd's options, and return its mailbox."""
    with ExitStack() as stack:

        def start(**options):
            mailbox = Mailbox()
            controller = Controller(
                mailbox, "127.0.0.1", free_port, server_hostname="localhost", **options
            )
            controller.start()
            stack.callback(controller.stop)
            return mailbox

        yield start


@pytest.fixture
def destination(free_port, tmp_path):
    """Open a destination from a URL in which PORT stands for the server's."""
    with ExitStack() as stack:
        db = stack.enter_context(onceward.Database(f"sqlite:///{tmp_path}/log.db"))
        db.migrate()

        def open_(url="smtp://127.0.0.1:PORT"):
            opened = open_destination(url.replace("PORT", str(free_port)), db._store)
            stack.callback(opened.close)
            return opened

        yield open_


@pytest.fixture(scope="session")
def certificate(tmp_path_factory):
    """The path of a self-signed certificate for 127.0.0.1, and a server context that uses it."""
    folder = tmp_path_factory.mktemp("tls")
    make_certificate(folder)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(folder / "cert.pem", folder / "key.pem")
    return str(folder / "cert.pem"), context


@pytest.fixture
def url(any_url):
    return any_url
