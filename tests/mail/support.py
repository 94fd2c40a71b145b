import shutil
import subprocess
from email.message import EmailMessage
from types import SimpleNamespace

from onceward import mail
from tests.support import skip_for_missing


def letter(text="Thank you.", **headers):
    """A small mail. A header given as None is left out."""
    message = EmailMessage()
    defaults = {"From": "Shop <shop@example.com>", "To": "a@example.org", "Subject": "Order"}
    for name, value in (defaults | headers).items():
        if value is not None:
            message[name] = value
    message.set_content(text)
    return message


def stored(message):
    """The queue message that `mail.send` makes of a mail."""
    outbox = SimpleNamespace(enqueue=lambda queue, payload, **_: SimpleNamespace(payload=payload))
    return mail.send(outbox, message)


def make_certificate(folder):
    """Write cert.pem and key.pem, self-signed for 127.0.0.1."""
    if not shutil.which("openssl"):
        skip_for_missing("install openssl to test TLS")
    command = (
        "openssl req -x509 -newkey rsa:2048 -nodes -days 2 -keyout key.pem -out cert.pem "
        "-subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    )
    subprocess.run(command.split(), cwd=folder, check=True, capture_output=True)
