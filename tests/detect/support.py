import socket
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

import pytest

from onceward import detect

ANY_DETECTOR = detect.Detector(*(getattr(detect, name) for name in detect.__all__))


def raised(function, *args, **kwargs):
    try:
        function(*args, **kwargs)
    except Exception as error:
        return error
    pytest.fail("Nothing was raised")


@contextmanager
def closed_port():
    """A port of ours that refuses connections."""
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield reserved.getsockname()[1]


class Misbehaving(BaseHTTPRequestHandler):
    """Serves /hang-up, /stall, /truncated, and /STATUS?Header=value."""

    def do_GET(self):
        url = urlsplit(self.path)
        match url.path.split("/")[1]:
            case "hang-up":
                pass
            case "stall":
                self.rfile.read()
            case "truncated":
                self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: 100\r\n\r\nhalf")
            case status:
                self.send_response_only(int(status))
                for header in [*parse_qsl(url.query), ("Content-Length", "0")]:
                    self.send_header(*header)
                self.end_headers()


@contextmanager
def web_server(tls=None):
    with ThreadingHTTPServer(("127.0.0.1", 0), Misbehaving) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"{'https' if tls else 'http'}://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
