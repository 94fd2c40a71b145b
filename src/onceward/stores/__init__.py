"""One store for each kind of database, chosen by URL."""

from functools import cache
from importlib import import_module
from typing import Any, cast

from onceward.detect.chain import is_a
from onceward.errors import ConfigurationError, MissingDriver
from onceward.stores.base import Store
from onceward.stores.dialect import Dialect

SCHEMES = {
    "sqlite": "sqlite",
    "postgresql": "postgresql",
    "postgres": "postgresql",
    "mysql": "mysql",
    "mariadb": "mysql",
    "mssql": "mssql",
    "mongodb": "mongodb",
}


def dialect_name(url: object) -> str:
    scheme, separator, _ = str(url).strip().partition("://")
    name = SCHEMES.get(scheme.lower().partition("+")[0]) if separator else None
    if name is None:
        # The URL is not echoed: it may hold a password.
        raise ConfigurationError(
            "The database URL must look like sqlite:///app.db or postgresql://user@host/name, "
            "or start with mysql://, mssql:// or mongodb://."
        )
    return name


@cache
def dialect_of(name: str) -> Dialect:
    """Imports no driver."""
    dialect: Dialect = import_module(f"onceward.stores.{name}.dialect").dialect
    return dialect


def unsupported(given: object) -> ConfigurationError:
    kind = type(given)
    return ConfigurationError(
        "A database is made from a URL such as sqlite:///app.db, a SQLAlchemy engine, or a "
        f"sessionmaker that is bound to an engine; got {kind.__name__} from "
        f"{kind.__module__.partition('.')[0]}. To enqueue on a connection or a session of your "
        "own, use onceward.join. In Django, use onceward.integrations.django.database()."
    )


def open_store(url: object) -> Store:
    if isinstance(url, Store):
        return url
    if is_a(url, "sqlalchemy", "URL"):  # As text it would hide its password.
        url = cast(Any, url).render_as_string(hide_password=False)
    if any(kind.__module__.startswith("sqlalchemy.") for kind in type(url).__mro__):
        lent: Store = import_module("onceward.integrations.sqlalchemy.store").EngineStore(url)
        return lent
    if not isinstance(url, str) and "://" not in str(url):
        raise unsupported(url)
    name = dialect_name(url)
    try:
        module = import_module(f"onceward.stores.{name}.store")
    except ImportError as error:
        raise MissingDriver(
            f"The driver for {name} is missing ({error}). Install Onceward's [{name}] extra."
        ) from error
    scheme, _, location = str(url).strip().partition("://")
    seed_list = {"srv": True} if scheme.lower() == "mongodb+srv" else {}
    store: Store = module.open_store(location, **seed_list)
    return store
