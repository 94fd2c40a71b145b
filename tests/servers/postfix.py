import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

from tests.servers.common import MissingServer, free_port

PROGRAM = "/usr/sbin/postfix"

MAIN = """\
compatibility_level = 3.6
queue_directory = {folder}/queue
data_directory = {folder}/data
maillog_file = {folder}/log
maillog_file_prefixes = {folder}
myhostname = postfix.test
mydestination =
alias_maps =
alias_database =
inet_interfaces = 127.0.0.1
inet_protocols = ipv4
mynetworks = 127.0.0.1/32
relayhost = [127.0.0.1]:{relay_port}
smtp_dns_support_level = disabled
smtpd_peername_lookup = no
in_flow_delay = 0
"""

MASTER = """\
127.0.0.1:{port} inet n - n - - smtpd
pickup unix n - n 60 1 pickup
cleanup unix n - n - 0 cleanup
qmgr unix n - n 300 1 qmgr
rewrite unix - - n - - trivial-rewrite
bounce unix - - n - 0 bounce
defer unix - - n - 0 bounce
trace unix - - n - 0 bounce
flush unix n - n - 0 flush
proxymap unix - - n - - proxymap
smtp unix - - n - - smtp
error unix - - n - - error
retry unix - - n - - error
anvil unix - - n - 1 anvil
scache unix - - n - 1 scache
postlog unix-dgram n - n - 1 postlogd
"""


@contextmanager
def postfix(relay_port):
    """Run a private Postfix that passes all mail, bounces too, to `relay_port` on loopback.

    Yields its SMTP `url`, and the path of a `sendmail` that spools into it.
    """
    if not Path(PROGRAM).exists() or os.geteuid() != 0:
        raise MissingServer("Postfix is needed: run `apt-get install postfix`, and test as root.")
    with tempfile.TemporaryDirectory() as name:
        folder, port = Path(name), free_port()
        folder.chmod(0o755)
        for child in ("config", "queue", "data"):
            (folder / child).mkdir()
        shutil.chown(folder / "data", "postfix")
        config, sendmail, log = folder / "config", folder / "sendmail", folder / "log"
        (config / "main.cf").write_text(MAIN.format(folder=folder, relay_port=relay_port))
        (config / "master.cf").write_text(MASTER.format(port=port))
        os.utime(config / "main.cf", (0, 0))  # Postfix waits for a new file to settle.
        sendmail.write_text(f'#!/bin/sh\nexec /usr/sbin/sendmail -C {config} "$@"\n')
        sendmail.chmod(0o755)
        log.touch()
        if subprocess.run([PROGRAM, "-c", config, "start"], timeout=60).returncode:
            raise RuntimeError(f"Postfix did not start:\n{log.read_text()}")
        try:
            yield SimpleNamespace(url=f"smtp://127.0.0.1:{port}", sendmail=sendmail)
        finally:
            subprocess.run([PROGRAM, "-c", config, "stop"], timeout=60)
            print(log.read_text())  # pytest shows it when a test fails
