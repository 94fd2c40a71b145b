import socket


class MissingServer(Exception):
    """A server's programs are not installed. The message says how to get them."""


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]
