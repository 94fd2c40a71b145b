import shutil
import tempfile
from pathlib import Path

from tests.servers.postgres import Postgres


class Standby(Postgres):
    """A streaming copy of a running server, which from then on waits for it at each commit."""

    def __init__(self, primary):
        super().__init__()
        self.primary = primary

    def __enter__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="onceward-standby-"))
        self.data = self.folder / "data"
        self.log = self.folder / "log"
        try:
            if self.owner:
                shutil.chown(self.folder, self.owner)
            options = ["--write-recovery-conf", "--checkpoint", "fast", "--no-sync"]
            self._run("pg_basebackup", "--dbname", self.primary.url, *options)
            self.primary.settings["synchronous_standby_names"] = "*"
            self.primary.restart()
            self.start()
            self.primary.execute("create table replicated ()")  # Returns once we have it.
        except BaseException:
            self.__exit__()
            raise
        return self

    def promote(self):
        self._run("pg_ctl", "promote", "--wait")
