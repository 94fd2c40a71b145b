"""Every use of a private name on a MySQL connection that the application opened.

`tests/mysql_/test_orms.py` fails when one of them changes.
"""

from functools import cache
from typing import Any


def socket_of(raw: Any) -> Any:
    """What has the descriptor, or None once closed. Only mysqlclient has a public name for it."""
    if hasattr(raw, "fileno"):
        return raw if raw.open else None
    for name in ("_transport", "_writer"):  # asyncmy's, and aiomysql's.
        if hasattr(raw, name):
            return (transport := getattr(raw, name)) and transport.get_extra_info("socket")
    return raw._sock


def without_short_cuts(raw: Any) -> dict[str, Any]:
    """The attributes that make every cursor of asyncmy's call `query`, as other drivers' do."""
    if not hasattr(raw, "_execute_text_cursor"):
        return {}

    async def by_query(sql: Any, *_: Any) -> bool:
        await raw.query(sql)
        return False  # The cursor has yet to take the result.

    return {"_execute_text_cursor": by_query, "_stmt_cache_size": 0}


@cache
def without_warnings(cursor: type) -> type:
    """The async drivers would fetch a statement's warnings, which quote values, and print them."""

    async def ignore(*_: Any) -> None:
        pass

    return type(cursor.__name__, (cursor,), {"_show_warnings": ignore})
