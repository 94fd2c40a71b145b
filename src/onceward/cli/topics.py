"""Commands for topics, and their part of `status`."""

from typing import TYPE_CHECKING, Annotated

import typer

from onceward.cli.database import DbOption
from onceward.cli.failures import PlainFailures, printable
from onceward.cli.output import JsonObject, command, duration, emit, emit_json, say
from onceward.cli.queues import Queue, administer
from onceward.errors import OncewardError

if TYPE_CHECKING:
    from onceward.admin import TopicStatus

    Topics = dict[str, TopicStatus]

app = typer.Typer(help="List topics, and change which queues subscribe.", no_args_is_help=True)

Topic = Annotated[str, typer.Argument(help="The topic, such as orders.")]


@app.command("list", cls=PlainFailures)
def list_topics(as_json: JsonObject = False, db: DbOption = None) -> None:
    """Show each topic's subscribers, and the topics that are published to and have none."""
    with administer(db, None) as admin:
        topics = admin.topics()
    if as_json:
        emit_json({"topics": topics})
    elif topics:
        emit(table(topics))
        advise(topics)
    else:
        say("No topic has a subscriber, or was published to in the last week.")


@app.command(cls=PlainFailures)
def subscribe(queue: Queue, topic: Topic, db: DbOption = None) -> None:
    """Give a queue a copy of what is published to a topic from now on."""
    with administer(db, queue) as admin:
        is_new = admin.subscribe(queue, topic)
    say(f"{queue} subscribes to {topic} {'now' if is_new else 'already'}.")


@app.command(cls=PlainFailures)
def unsubscribe(queue: Queue, topic: Topic, db: DbOption = None) -> None:
    """Give a queue no more copies. It keeps those that it has."""
    with administer(db, queue) as admin:
        if not admin.unsubscribe(queue, topic):
            listing = command("topics", "list")
            raise OncewardError(f"{queue} does not subscribe to {topic}. See {listing}.")
    say(f"{queue} gets no more of {topic}, unless a worker starts that names it in topics=.")


def table(topics: "Topics") -> str:
    rows = [("topic", "subscribers"), *((name, _subscribers(t)) for name, t in topics.items())]
    width = max(len(name) for name, _ in rows)
    return "\n".join(printable(f"{name:{width}}  {text}") for name, text in rows)


def advise(topics: "Topics") -> None:
    for name, topic in topics.items():
        if not topic.queues:
            remedy = command("topics", "subscribe", "QUEUE", name)
            say(f"{name} has no subscriber, so its messages are dropped. To add one: {remedy}")


def alerts(topics: "Topics") -> list[dict[str, str]]:
    text = "published to, with no subscriber"
    dropping = (name for name, topic in topics.items() if topic.is_dropping)
    return [{"topic": name, "check": "unheard", "text": text} for name in dropping]


def _subscribers(topic: "TopicStatus") -> str:
    if topic.unheard is not None:
        return f"none (published to {duration(topic.unheard)} ago)"
    return ", ".join(queue + " (no worker)" * (queue in topic.unserved) for queue in topic.queues)
