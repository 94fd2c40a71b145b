import errno
import socket
import ssl
import subprocess
import sys

import pytest

from onceward import detect
from tests.detect.support import ANY_DETECTOR


@pytest.mark.parametrize(
    ("error", "transient"),
    [
        (ConnectionResetError(), True),
        (TimeoutError(), True),
        (OSError(errno.EHOSTUNREACH, ""), True),
        (socket.gaierror(socket.EAI_AGAIN, ""), True),
        (ssl.SSLEOFError(), True),
        (socket.gaierror(socket.EAI_SERVICE, ""), False),
        (OSError(errno.ENOSPC, ""), False),
        (PermissionError(), False),
        (OSError("connection reset, timed out"), False),
    ],
)
def test_the_code_decides_bare_or_wrapped(error, transient):
    wrapper = RuntimeError()
    wrapper.__cause__ = error
    assert detect.network(error) == detect.network(wrapper) == transient


def test_a_bug_in_a_handler_is_not_retried_for_the_error_being_handled():
    bug = KeyError()
    bug.__context__ = ConnectionResetError()
    assert not ANY_DETECTOR(bug)


@pytest.mark.parametrize("place", ["__cause__", "__context__", "reason", "args"])
def test_a_bad_certificate_is_found_wherever_it_hides(place):
    error, bad = ConnectionError(), ssl.SSLCertVerificationError()
    setattr(error, place, (bad,) if place == "args" else bad)
    assert not ANY_DETECTOR(error)


def test_a_cycle_or_a_broken_property_does_no_harm():
    class Odd(ConnectionError):
        reason = property(lambda self: 1 / 0)

    error = Odd()
    error.__cause__ = error
    assert detect.network(error)


def test_detectors_import_no_sdk_even_when_asked():
    script = """
import sys
from onceward import detect
for name in detect.__all__:
    detector = getattr(detect, name)
    assert isinstance(detector, detect.Detector), name
    detector(ConnectionError()), detector.hint(ConnectionError())
print(sorted({"aiohttp", "azure", "httpx", "redis", "requests", "urllib3"} & set(sys.modules)))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[]\n"
