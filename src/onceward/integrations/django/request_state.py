"""Puts back, before a replay, what a view has taken from its request or left on it.

After `request.session.pop("cart", [])`, a replay would commit an order without lines.
"""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

from onceward.integrations.django import django_private as private
from onceward.runtime.orm_objects import Restore, Snapshot, remember_contents


class RequestSnapshot(Snapshot):
    """After the last attempt nothing is put back: a view may leave a message and then raise."""

    def __init__(self) -> None:
        super().__init__()
        self._before_replay: list[Restore] = []
        self._seen: set[int] = set()

    def note(self, holder: object, is_wanted: Callable[[type], bool]) -> None:
        super().note(holder, is_wanted)
        self._remember(holder)

    def restore_holders(self) -> None:
        super().restore_holders()
        for restore in self._before_replay:
            restore()

    def _remember(self, holder: object) -> None:
        kind: Any = type(holder)
        if (remember := _way_to_remember(kind)) and id(holder) not in self._seen:
            self._seen.add(id(holder))
            remember(self, holder)

    def _keep(self, contents: object) -> None:
        self._before_replay.append(remember_contents(contents))

    def _request(self, request: Any) -> None:
        self._before_replay.append(private.remember_body_position(request))
        for part in private.session_and_messages(request):
            self._remember(part)

    def _session(self, session: Any) -> None:
        private.when_session_loads(session, self._keep)
        self._keep(vars(session))

    def _messages(self, storage: Any) -> None:
        self._keep(vars(storage))

    def _form(self, form: Any) -> None:
        self._keep(vars(form).get("cleaned_data"))

    def _rest_request(self, request: Any) -> None:
        private.when_parsed(request, self._keep)
        self._remember(private.plain_request(request))

    def _serializer(self, serializer: Any) -> None:
        self._keep(private.validated_data(serializer))


# By name, so that none has to be imported, or installed.
_WAYS: dict[str, Callable[[RequestSnapshot, Any], None]] = {
    "django.http.request.HttpRequest": RequestSnapshot._request,
    "django.contrib.sessions.backends.base.SessionBase": RequestSnapshot._session,
    "django.contrib.messages.storage.base.BaseStorage": RequestSnapshot._messages,
    "django.forms.forms.BaseForm": RequestSnapshot._form,
    "rest_framework.request.Request": RequestSnapshot._rest_request,
    "rest_framework.serializers.BaseSerializer": RequestSnapshot._serializer,
}


@lru_cache(1024)
def _way_to_remember(kind: type) -> Callable[[RequestSnapshot, Any], None] | None:
    names = (f"{base.__module__}.{base.__name__}" for base in kind.__mro__)
    return next((_WAYS[name] for name in names if name in _WAYS), None)
