import socket
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
from aiosmtpd.smtp import AuthResult

from onceward import ConfigurationError, Reject, Unavailable
from onceward.destinations import open_destination
from onceward.destinations.smtp import Deferred
from tests.mail.support import letter, stored

A, B, C = "a@example.org", "b@example.org", "c@example.org"
MAIL = stored(letter())
TO_THREE = stored(letter(To=f"{A}, {B}", Bcc=C))


class Logins(list):
    def __call__(self, server, session, envelope, mechanism, login):
        self.append(login.password)
        return AuthResult(success=login.password == b"p@ss", handled=False)


def test_mails_arrive_as_stored_over_one_connection(serve, destination):
    mailbox, smtp = serve(), destination()
    message = stored(letter("one\n.\n..two"))
    for _ in range(3):
        smtp.deliver(message)
    assert [mail.content for mail in mailbox.mails] == [message.payload["content"]] * 3
    assert len(mailbox.peers) == 1


def test_threads_never_share_a_connection(serve, destination):
    mailbox, smtp = serve(), destination()
    recipients = [f"user{n}@example.org" for n in range(60)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(smtp.deliver, [stored(letter(To=to)) for to in recipients]))
    assert sorted(mailbox.recipients) == sorted(recipients)
    assert len(mailbox.peers) <= 4


@pytest.mark.parametrize("reply", ["451 4.7.1 Greylisted", "552 Too many recipients"])
def test_a_deferred_recipient_costs_nobody_a_second_copy(serve, destination, reply):
    mailbox, smtp = serve(), destination()
    mailbox.script[B] = reply
    with pytest.raises(Deferred, match=reply):
        smtp.deliver(TO_THREE)
    smtp.deliver(TO_THREE)
    assert mailbox.recipients == [A, B, C]


def test_a_refused_recipient_is_named_and_the_others_get_the_mail(serve, destination):
    mailbox = serve()
    mailbox.script[B] = "550 5.1.1 No such user"
    with pytest.raises(Reject, match=f"not to {B}: 550"):
        destination().deliver(TO_THREE)
    assert mailbox.recipients == [A, C]


@pytest.mark.parametrize(
    ("step", "reply", "outcome"),
    [
        ("MAIL", "553 Not your address", Reject),
        ("MAIL", "451 Later", Deferred),
        ("MAIL", "421 Shutting down", Unavailable),
        ("MAIL", "530 Log in first", Unavailable),
        ("MAIL", "hang up", Unavailable),
        (A, "550 No such user", Reject),
        (A, "530 Log in first", Unavailable),
        (A, "hang up", OSError),
        ("DATA", "554 Spam", Reject),
        ("DATA", "452 Disk full", Deferred),
        ("DATA", "hang up", OSError),
    ],
)
def test_each_failure_has_its_outcome_and_spoils_no_later_mail(
    serve, destination, step, reply, outcome
):
    mailbox, smtp = serve(), destination()
    mailbox.script[step] = reply
    with pytest.raises(outcome):
        smtp.deliver(MAIL)
    smtp.deliver(MAIL)
    assert mailbox.recipients == [A]


@pytest.mark.parametrize("step", ["MAIL", A])
@pytest.mark.parametrize("reply", ["hang up", "421 Too many mails on this connection"])
def test_a_stale_connection_costs_no_attempt(serve, destination, step, reply):
    mailbox, smtp = serve(), destination()
    smtp.deliver(MAIL)
    mailbox.script[step] = reply
    smtp.deliver(MAIL)
    assert mailbox.recipients == [A, A]
    assert len(mailbox.peers) == 2


def test_content_that_may_have_arrived_is_not_resent_within_one_attempt(serve, destination):
    mailbox, smtp = serve(), destination()
    smtp.deliver(MAIL)
    mailbox.script["DATA"] = "hang up"
    with pytest.raises(OSError):
        smtp.deliver(MAIL)
    assert mailbox.recipients == [A]


@pytest.mark.parametrize("reply", ["hang up", "500 No"])
def test_a_failed_quit_is_no_failure(serve, destination, reply):
    mailbox, smtp = serve(), destination()
    mailbox.script["QUIT"] = reply
    smtp.deliver(MAIL)
    smtp.close()
    assert (mailbox.recipients, mailbox.script) == ([A], {})


def test_a_server_that_is_down_is_unavailable_until_it_is_back(serve, destination):
    smtp = destination()
    with pytest.raises(Unavailable, match="refused"):
        smtp.deliver(MAIL)
    mailbox = serve()
    smtp.deliver(MAIL)
    assert mailbox.recipients == [A]


def test_a_refused_login_is_unavailable_and_keeps_the_password_secret(serve, destination):
    serve(authenticator=Logins(), auth_require_tls=False)
    with pytest.raises(Unavailable, match="refused the login") as caught:
        destination("smtp://shop:hunter2@127.0.0.1:PORT").deliver(MAIL)
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize(
    "payload", [None, {"order": 1}, MAIL.payload | {"recipients": [f"{A}>\r\nRCPT TO:<{B}"]}]
)
def test_a_payload_that_is_not_a_mail_is_rejected(destination, payload):
    with pytest.raises(Reject, match="not a mail"):
        destination().deliver(SimpleNamespace(payload=payload))


def test_an_international_address_uses_smtputf8(serve, destination):
    mailbox = serve(enable_SMTPUTF8=True)
    destination().deliver(stored(letter(To="почта@example.org")))
    assert mailbox.recipients == ["почта@example.org"]
    assert "To: почта@example.org".encode() in mailbox.mails[0].content


def test_an_international_address_is_rejected_without_smtputf8(serve, destination):
    serve(enable_SMTPUTF8=False)
    with pytest.raises(Reject, match="SMTPUTF8"):
        destination().deliver(stored(letter(To="почта@example.org")))


@pytest.fixture
def remote_host(monkeypatch):
    """A spelling of 127.0.0.1 that Onceward does not take for loopback."""
    monkeypatch.setattr(socket, "getfqdn", lambda: "localhost")
    return "127.1"


def test_off_loopback_nothing_is_sent_without_tls(serve, destination, remote_host):
    logins = Logins()
    mailbox = serve(authenticator=logins, auth_require_tls=False)
    with pytest.raises(Unavailable, match="STARTTLS"):
        destination(f"smtp://shop:p%40ss@{remote_host}:PORT").deliver(MAIL)
    assert (logins, mailbox.mails) == ([], [])


def test_tls_can_be_turned_off_when_there_is_no_password(serve, destination, remote_host):
    mailbox = serve()
    destination(f"smtp://{remote_host}:PORT?tls=off").deliver(MAIL)
    assert mailbox.recipients == [A]


@pytest.mark.filterwarnings("ignore:Session.login_data")
@pytest.mark.parametrize(
    ("scheme", "option"), [("smtp", "tls_context"), ("smtps", "ssl_context")], ids=["start", "s"]
)
def test_tls_needs_a_trusted_certificate_for_that_host(
    serve, destination, certificate, remote_host, monkeypatch, scheme, option
):
    path, context = certificate
    logins = Logins()
    mailbox = serve(authenticator=logins, auth_require_tls=False, **{option: context})
    url = f"{scheme}://shop:p%40ss@127.0.0.1:PORT?tls=required"
    with pytest.raises(Unavailable, match="CERTIFICATE_VERIFY_FAILED"):
        destination(url).deliver(MAIL)
    monkeypatch.setenv("SSL_CERT_FILE", path)
    with pytest.raises(Unavailable, match="mismatch"):
        destination(url.replace("127.0.0.1", "localhost")).deliver(MAIL)
    assert logins == []
    destination(url).deliver(MAIL)
    assert (logins, mailbox.recipients) == ([b"p@ss"], [A])


@pytest.mark.parametrize(
    "url",
    [
        "shop:hunter2@127.0.0.1",
        "imap://shop:hunter2@127.0.0.1",
        "smtp://",
        "smtp://shop:hunter2",
        "smtp://shop:hunter2/x@127.0.0.1",
        "smtp://:hunter2@127.0.0.1",
        "smtp://127.0.0.1?password=hunter2",
        "smtps://127.0.0.1?tls=off",
        "smtp://shop:hunter2@127.1?tls=off",
    ],
)
def test_a_bad_url_is_refused_at_once_without_quoting_it(url):
    with pytest.raises(ConfigurationError) as caught:
        open_destination(url)
    assert "hunter2" not in str(caught.value)
