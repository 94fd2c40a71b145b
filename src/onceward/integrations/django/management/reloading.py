"""Watches the project's code with Django's autoreloader, for a worker in development.

Not through `run_with_reloader`, which ends its process at once, in the middle of a handler. The
supervisor of `work --processes` restarts the worker instead.
"""

import sys
import sysconfig
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from django.apps import apps
from django.utils import autoreload


def watch_code(on_change: Callable[[Path], None]) -> None:
    """From now on, call `on_change` on another thread with each file that changes."""

    def changed(file_path: Path, **_: Any) -> bool:
        on_change(file_path)
        return True  # Or Django would exit.

    reloader = autoreload.get_reloader()
    # Django watches the modules of this process, which never imports the handlers.
    root = Path(sys.path[0]).absolute()
    reloader.watch_dir(root, "*.py")
    for folder in _packages(root):
        reloader.watch_dir(folder, "**/*.py")
    autoreload.file_changed.connect(changed, weak=False)
    threading.Thread(
        target=reloader.run, args=[threading.main_thread()], name="onceward-reloader", daemon=True
    ).start()


def _packages(root: Path) -> Iterator[Path]:
    """Those beside manage.py, which leaves out a virtual environment, and the project's apps."""
    yield from {file.parent for file in root.glob("*/*.py")}
    for app in apps.get_app_configs():
        if not Path(app.path).is_relative_to(sysconfig.get_path("purelib")):
            yield Path(app.path)
