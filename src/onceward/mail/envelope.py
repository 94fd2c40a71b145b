"""The stored form of a mail: who it is from, who gets it, and its final bytes."""

from __future__ import annotations

import copy
from email import policy, utils
from email.errors import MessageError
from email.message import EmailMessage

import msgspec

from onceward.errors import InvalidMessage
from onceward.mail.addresses import addresses_in, is_one_line

_ADDRESS_HEADERS = ("From", "Sender", "Reply-To", "To", "Cc", "Bcc")


class Envelope(msgspec.Struct, frozen=True):
    sender: str
    recipients: list[str]
    content: bytes
    message_id: str
    smtputf8: bool = False

    def __post_init__(self) -> None:
        if not self.recipients:
            raise InvalidMessage("The mail has no recipient. Set its To, Cc or Bcc header.")
        if not all(map(is_one_line, [self.sender, *self.recipients])):
            raise InvalidMessage("An address contains CR, LF or NUL. Remove it.")


def seal(original: EmailMessage) -> Envelope:
    """Check a mail and fix its bytes, leaving `original` as it was."""
    if not isinstance(original, EmailMessage):
        raise InvalidMessage(
            f"A mail must be an email.message.EmailMessage, not {type(original).__name__}."
        )
    _check_headers(original)
    senders = addresses_in(original, "Sender") or addresses_in(original, "From")
    if not senders:
        raise InvalidMessage("The mail has no sender. Set its From header.")
    smtputf8 = not all(map(str.isascii, addresses_in(original, *_ADDRESS_HEADERS)))

    message = copy.deepcopy(original)
    del message["Bcc"]
    if "Date" not in message:
        message["Date"] = utils.localtime()
    if "Message-ID" not in message:
        # The default domain costs a DNS look-up, and tells recipients the name of this host.
        _, at, domain = senders[0].rpartition("@")
        usable = at and domain.isascii()
        message["Message-ID"] = utils.make_msgid(domain=domain if usable else "localhost")
    try:
        # Seven-bit bodies pass through every server unchanged.
        content = message.as_bytes(policy=policy.SMTP.clone(cte_type="7bit", utf8=smtputf8))
    except (MessageError, UnicodeError, LookupError) as error:
        raise InvalidMessage(f"The mail cannot be encoded: {error}") from error
    recipients = addresses_in(original, "To", "Cc", "Bcc")
    return Envelope(senders[0], recipients, content, str(message["Message-ID"]), smtputf8)


def _check_headers(message: EmailMessage) -> None:
    for part in message.walk():
        try:
            headers = part.items()
        except (ValueError, IndexError) as error:  # a parsed mail's headers are read only now
            raise InvalidMessage(f"The mail has a header that cannot be read: {error}") from error
        for name, value in headers:
            # An address header hides a line break from its text, yet writes it out.
            source = str(getattr(value, "_parse_tree", ""))
            if not is_one_line(f"{name}{value}{source}"):
                raise InvalidMessage(f"The header {name!r} contains CR, LF or NUL. Remove it.")
    if any(name.lower().startswith("resent-") for name in message):
        raise InvalidMessage(
            "Resent- headers leave it unclear who gets the mail. Remove them, and use To."
        )
