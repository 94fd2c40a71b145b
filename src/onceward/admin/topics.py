"""Each topic's subscribers, and the topics that nobody hears."""

from collections import defaultdict

from msgspec import Struct

from onceward.stores.calls import Run, fetch
from onceward.stores.operations.admin import counts
from onceward.stores.operations.topics import subscriptions, unheard

_LATELY = 3600


class TopicStatus(Struct, frozen=True):
    queues: tuple[str, ...] = ()
    # Those of them that have no worker.
    unserved: tuple[str, ...] = ()
    # With no subscriber: the seconds since it was last published to, to within a minute.
    unheard: float | None = None

    @property
    def is_dropping(self) -> bool:
        """Whether that was in the last hour, which is worth an alert."""
        return self.unheard is not None and self.unheard < _LATELY


def read_topics(run: Run) -> dict[str, TopicStatus]:
    listing, notes = subscriptions.list_subscriptions(), unheard.list_unheard()
    answers = run(listing, notes)
    topics = {topic: TopicStatus(unheard=max(float(age), 0)) for topic, age in answers[notes]}
    subscribers = defaultdict(list)
    for topic, queue in sorted(answers[listing]):
        subscribers[topic].append(queue)
    served = {queue for queue, n in fetch(run, counts.list_served()) if n} if subscribers else set()
    for topic, queues in subscribers.items():
        topics[topic] = TopicStatus(tuple(queues), tuple(q for q in queues if q not in served))
    return dict(sorted(topics.items()))
