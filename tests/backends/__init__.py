"""How the conformance suite reaches each kind of database, apart from the code under test.

Each module here is named after a store and has a `Backend` class with the members of
`sql.SqlBackend`. `ONCEWARD_TEST_STORES=sqlite,mysql` runs the suite on those alone.
"""

import os
from importlib import import_module
from pkgutil import iter_modules

from onceward.stores import dialect_name

_ALL = [module.name for module in iter_modules(__path__) if module.name != "sql"]
# A store that needs a server of the user's own takes part only when one is named.
_DEFAULT = [name for name in _ALL if name != "mssql" or os.environ.get("ONCEWARD_TEST_MSSQL")]
STORES = [
    name for name in os.environ.get("ONCEWARD_TEST_STORES", "").split(",") if name
] or _DEFAULT


def backend_class(name):
    return import_module(f"tests.backends.{name}").Backend


def backend_of(url):
    return backend_class(dialect_name(url))(url)
