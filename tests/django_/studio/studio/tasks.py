from threading import Event

import onceward
from onceward.integrations.django.tasks.api import tasks
from studio.models import Photo

calls, release = [], Event()


@tasks.task
def echo(*args, **kwargs):
    calls.append(args)
    return args, kwargs


@tasks.task
async def count_photos():
    return await Photo.objects.acount()


@tasks.task(takes_context=True)
def fail_until(context, attempt):
    if context.attempt < attempt:
        raise ConnectionError("no line")
    return [context.task_result.id, len(context.task_result.errors)]


@tasks.task(takes_context=True)
def own_status(context):
    return own_status.get_result(context.task_result.id).status


@tasks.task
def leave():
    raise SystemExit("enough")


@tasks.task
def unstorable():
    return object()


@tasks.task
def hang():
    release.wait(30)


def undecorated():
    calls.append("undecorated")


@onceward.task
def double(number: int) -> int:
    return number * 2
