"""Words the commands that Onceward advises as a Django project runs them."""

import re
import shlex

from django.db import DEFAULT_DB_ALIAS

# The alias stands for the schema, and the project has its worker.
_NEEDLESS = re.compile(r" --onceward-schema[= ](?:'[^']*'|[^\s`]+)(?=`)|(?<= work) MODULE:NAME")


def for_manage_py(alias: str, text: str) -> str:
    """Pasted as it was, a command would find no database, or act on the wrong one."""
    option = "" if alias == DEFAULT_DB_ALIAS else f" --database={shlex.quote(alias)}"
    text = text.replace("A database URL goes after --db.", "Choose a database with --database.")
    return re.sub(
        r"`onceward ([a-z-]+)",
        lambda found: f"`manage.py onceward_{found[1].replace('-', '_')}{option}",
        _NEEDLESS.sub("", text),
    )
