"""Reading the addresses that SMTP needs out of a mail's headers."""

from __future__ import annotations

import re
from email.headerregistry import Address
from email.message import EmailMessage

from onceward.errors import InvalidMessage

_ENDS_A_LINE = re.compile(r"[\r\n\0]")
_STRAY_DOT = re.compile(r"^\.|\.\.|\.$")


def is_one_line(text: str) -> bool:
    """Whether `text` is free of CR, LF and NUL, which could smuggle in a header or a command."""
    return not _ENDS_A_LINE.search(text)


def addresses_in(message: EmailMessage, *header_names: str) -> list[str]:
    """The distinct addresses in those headers, in order, as an SMTP envelope spells them."""
    found: list[str] = []
    for name in header_names:
        for header in message.get_all(name, []):
            # The parser reads "a@x; b@y" as a@x alone, and only notes a defect.
            skipped = any("invalid address" in str(defect) for defect in header.defects)
            if skipped or not all(address.username for address in header.addresses):
                raise InvalidMessage(
                    f"The {name} header holds something that is not an address. "
                    "Write each as name@domain, with commas between them."
                )
            found += map(_spell, header.addresses)
    return list(dict.fromkeys(found))


def _spell(address: Address) -> str:
    spelled = address.addr_spec
    # SMTP allows stray dots only inside quotes, which `addr_spec` drops.
    if _STRAY_DOT.search(address.username) and not spelled.startswith('"'):
        return f'"{address.username}"{spelled.removeprefix(address.username)}'
    return spelled
