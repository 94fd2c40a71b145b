import onceward
from studio.models import Photo


def save(tx, title):
    return Photo.objects.create(title=title).title


@onceward.workflow
def publish(flow, title: str) -> str:
    return flow.step("shout", str.upper, flow.transaction("save", save, title))
