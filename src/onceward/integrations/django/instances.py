"""Puts the model instances that a call brought back as they were, after a failed attempt."""

from functools import partial

from django.db.models import Model, QuerySet
from django.db.models.base import ModelState
from django.utils.functional import LazyObject

from onceward.integrations.django.django_private import is_loaded, unload
from onceward.integrations.django.request_state import RequestSnapshot
from onceward.runtime.orm_objects import Snapshot, find, remember_contents

# An instance keeps its related objects, and whether it has been saved, in its ModelState.
_CHANGEABLE = (Model, ModelState, QuerySet, LazyObject)


def remember_instances(call: object) -> Snapshot:
    snapshot = RequestSnapshot()
    for found in find(call, lambda kind: issubclass(kind, _CHANGEABLE), snapshot):
        if not issubclass(type(found), LazyObject):
            snapshot.restores.append(remember_contents(vars(found)))
        elif not is_loaded(found):
            snapshot.restores.append(partial(unload, found))
    return snapshot
