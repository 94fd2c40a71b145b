from email.message import EmailMessage
from types import SimpleNamespace

from onceward import mail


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
    outbox = SimpleNamespace(enqueue=lambda queue, payload, key: SimpleNamespace(payload=payload))
    return mail.send(outbox, message)
