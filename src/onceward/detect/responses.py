"""The HTTP response that an error carries, whichever client raised it."""

from __future__ import annotations

import time
from typing import Any, NamedTuple

from onceward.detect.chain import is_a, links

TRANSIENT_STATUSES = frozenset({408, 429, 500, 502, 503, 504})


class Response(NamedTuple):
    status: int
    headers: Any


def response_in(error: BaseException) -> Response | None:
    for link in links(error):
        if is_a(link, "urllib.error", "HTTPError"):
            return Response(link.code, link.headers)
        if is_a(link, "aiohttp", "ClientResponseError"):
            return Response(link.status, link.headers)
        if (
            is_a(link, "requests", "HTTPError")
            or is_a(link, "httpx", "HTTPStatusError")
            or is_a(link, "azure.core.exceptions", "HttpResponseError")
        ) and link.response is not None:
            return Response(link.response.status_code, link.response.headers)
    return None


def status_in(error: BaseException) -> int | None:
    response = response_in(error)
    return response.status if response else None


def retry_after(error: BaseException) -> float | None:
    """The seconds that a Retry-After header asks for. None if it is absent or malformed."""
    response = response_in(error)
    if response is None or not response.headers:
        return None
    value = str(response.headers.get("Retry-After", "")).strip()
    if value.isascii() and value.isdigit():
        return float(value)
    if (until := _timestamp(value)) is None:
        return None
    # The server's clock wrote that date, and ours may disagree with it.
    now = _timestamp(str(response.headers.get("Date", ""))) or time.time()
    return max(0.0, until - now)


def _timestamp(date: str) -> float | None:
    from datetime import UTC
    from email.utils import parsedate_to_datetime  # slow to import, and seldom needed

    try:
        moment = parsedate_to_datetime(date)
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    except (ValueError, OverflowError):
        return None
