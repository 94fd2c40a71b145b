"""`Message[T]` converts the payload. Every annotation in this file is a string at run time."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any

import msgspec
import pytest

import onceward
from onceward import Message
from onceward.testing import drain

if TYPE_CHECKING:
    from decimal import Decimal

    from onceward import Transaction


@dataclass
class Order:
    number: int


OrderMessage = Message["Order"]


@pytest.fixture
def url(tmp_path):
    return f"sqlite:///{tmp_path}/test.db"


@pytest.fixture
def worker(db):
    return onceward.Worker(db)


@pytest.mark.parametrize("deliver", [drain, partial(onceward.Worker.run, until_idle=True)])
def test_the_annotation_alone_converts_for_each_kind_of_handler(db, worker, deliver):
    seen = {}

    def note(message):
        seen[message.queue] = message.payload

    @worker.handler("plain")
    def plain(message: Message[Order]) -> Decimal:
        note(message)

    @worker.handler("async")
    @onceward.retry(on=OSError)
    async def awaited(message: onceward.Message[Order]):
        note(message)

    @worker.handler("transactional", transactional=True)
    def transactional(tx: Transaction, message: OrderMessage):
        note(message)

    @worker.handler("batch", batch=5, type=Order)
    def batch(messages: Sequence[Message[Order]]):
        note(*messages)

    class Shipper:
        def __call__(self, region: Decimal, message: Message[Order], *more):
            note(message)

    def evaluated(message):
        note(message)

    evaluated.__annotations__["message"] = Message[Order]
    worker.handler("evaluated")(evaluated)
    worker.handler("object")(partial(Shipper(), "eu"))

    queues = list(worker._handlers)
    db.run(lambda tx: [tx.enqueue(queue, {"number": 7}) for queue in queues])
    deliver(worker)
    assert seen == dict.fromkeys(queues, Order(7))


def test_a_payload_that_does_not_fit_is_rejected(db, worker):
    @worker.handler("events")
    def handle(message: Message[Annotated[int, msgspec.Meta(gt=0)]]): ...

    db.run(lambda tx: tx.enqueue("events", -1))
    with pytest.raises(onceward.Reject):
        drain(worker)


def annotated(annotation):
    def handle(message): ...

    handle.__annotations__["message"] = annotation
    return handle


@pytest.mark.parametrize(
    "annotation",
    ["Message", "unimported.Message", "list[unimported.Message]", Message[Any], "object", Any],
)
def test_an_annotation_with_no_payload_type_converts_nothing(worker, annotation):
    worker.handler("events")(annotated(annotation))
    assert worker._handlers["events"].convert is None


@pytest.mark.parametrize(
    ("annotation", "options", "reason"),
    [
        ("Message[Decimal]", {}, "'Decimal' is not defined.*TYPE_CHECKING"),
        (Message["Decimal"], {}, "'Decimal' is not defined"),
        ("UnknownAlias", {}, "cannot be resolved"),
        ("Message[Order]", {"type": int}, "Drop one of them"),
        ("Message[Order]", {"batch": 5}, r"Write list\[Message\[T\]\]"),
        ("list[Message[Order]]", {}, "add batch="),
        ("Message[Order] | Message[int]", {}, r"Write Message\[T\]"),
        ("Message[list[int] | set[int]]", {}, "cannot be converted"),
    ],
)
def test_a_mistake_is_refused_where_it_is_declared(worker, annotation, options, reason):
    with pytest.raises(onceward.ConfigurationError, match=reason):
        worker.handler("events", **options)(annotated(annotation))


def test_type_stands_in_for_an_annotation_that_cannot_be_resolved(worker):
    worker.handler("events", type=Order)(annotated("Message[Unknown]"))
    assert worker._handlers["events"].convert({"number": 7}) == Order(7)


@pytest.mark.skipif(sys.version_info < (3, 12), reason="needs the `type` statement")
@pytest.mark.parametrize("annotation", ["Exact", "Of[Order]"])
def test_a_type_statement_is_followed(worker, annotation):
    names = {"Message": Message, "Order": Order}
    exec("type Exact = Message[Order]\ntype Of[T] = Message[T]", names)
    worker.handler("events")(annotated(eval(annotation, names)))
    assert worker._handlers["events"].convert({"number": 7}) == Order(7)


@pytest.mark.skipif(sys.version_info < (3, 14), reason="needs annotations that are evaluated late")
def test_only_the_messages_annotation_is_evaluated(worker):
    names = {"Message": Message, "Order": Order}
    source = "def handle(message: Message[Order]) -> Unknown: ..."
    exec(compile(source, "app.py", "exec", dont_inherit=True), names)
    worker.handler("events")(names["handle"])
    assert worker._handlers["events"].convert({"number": 7}) == Order(7)
