"""An application as strict mypy and pyright see it, in `python dev.py lint`. Nothing runs it.

`assert_type` pins what is inferred. Each `type: ignore` marks a call that must be rejected: both
checkers report an ignore that was not needed.
"""

import sqlite3
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, assert_type

from alembic import context
from sqlalchemy.ext.asyncio import AsyncSession, async_scoped_session
from sqlalchemy.orm import Session

import onceward
from onceward import AsyncTransaction, Message, Transaction, join
from onceward.integrations.alembic import ignore_tables, upgrade
from onceward.integrations.django import atomic

db = onceward.Database("sqlite:///shop.db")
async_db = onceward.AsyncDatabase("sqlite:///shop.db")
worker = onceward.Worker(async_db)
policy = onceward.retry(on=onceward.detect.network)


@dataclass
class Order:
    number: int


def plain(tx: Transaction, number: int, note: str = "") -> Order:
    return Order(number)


async def awaited(tx: AsyncTransaction, number: int, note: str = "") -> Order:
    return Order(number)


def buffering(tx: AsyncTransaction, number: int) -> str:
    return tx.enqueue("orders", Order(number))


@db.transaction
def place(tx: Transaction, number: int) -> Order:
    tx.step(plain, "one")  # type: ignore[arg-type]
    return assert_type(tx.step(plain, number), Order)


@async_db.transaction
async def async_place(tx: AsyncTransaction, number: int) -> Order:
    await tx.step(awaited, "one")  # type: ignore[arg-type]
    assert_type(await tx.step(buffering, number), str)
    return assert_type(await tx.step(awaited, number, retry=policy), Order)


@policy
@async_db.transaction(isolation="serializable")
async def strictly(tx: AsyncTransaction, number: int) -> Order:
    return Order(number)


@atomic
def in_django(number: int) -> Order:
    return Order(number)


@atomic(using="other", timeout=5)
def in_other(number: int) -> Order:
    return Order(number)


def transactions() -> None:
    assert_type(place(1), Order)
    assert_type(place.once("key")(number=1), Order)
    assert_type(db.transaction(read_only=True)(plain)(1), Order)
    assert_type(db.run(plain, 1, note="a"), Order)
    assert_type(db.run(plain, 1, once="key", timeout=5), Order)
    assert_type(db.run(lambda tx: tx.enqueue("orders", 1)), str)
    assert_type(db.inbox("shop").apply("id", plain, 1), bool)
    assert_type(in_django(1), Order)
    assert_type(in_other.once("key")(1), Order)

    place("one")  # type: ignore[arg-type]
    place.once("key")()  # type: ignore[call-arg]
    in_django("one")  # type: ignore[arg-type]
    db.run(plain, "one")  # type: ignore[arg-type]
    db.run(plain, 1, isolation="strict")  # type: ignore
    _ = db.run(awaited, 1)  # type: ignore[arg-type]
    db.transaction(awaited)  # type: ignore[arg-type]
    db.inbox("shop").apply("id", plain, "one")  # type: ignore[arg-type]


async def async_transactions() -> None:
    async def chunk(tx: AsyncTransaction, numbers: list[int]) -> None: ...

    async def after(tx: AsyncTransaction, last: int | None, size: int) -> Sequence[int]:
        return []

    assert_type(await async_place(1), Order)
    assert_type(await async_place.once("key")(1), Order)
    assert_type(await strictly(1), Order)
    assert_type(await async_db.transaction(buffering)(1), str)
    assert_type(await async_db.transaction(timeout=5)(buffering)(1), str)
    assert_type(await async_db.run(awaited, 1, note="a"), Order)
    assert_type(await async_db.run(awaited, 1, once="key"), Order)
    assert_type(await async_db.run(buffering, 1), str)
    assert_type(await async_db.run(lambda tx: tx.enqueue("orders", 1), once="key"), str)
    assert_type(await async_db.inbox("shop").apply("id", awaited, 1), bool)
    assert_type(await async_db.batch("numbers", chunk, source=after), int)
    assert_type(await async_db.batch("numbers", chunk, source=[1, 2]), int)

    await async_place("one")  # type: ignore[arg-type]
    await strictly()  # type: ignore[call-arg]
    await async_db.run(awaited, "one", once="key")  # type: ignore
    await async_db.run(plain, 1)  # type: ignore[arg-type]


async def joining(
    connection: sqlite3.Connection,
    session: Session,
    async_session: AsyncSession,
    scoped: async_scoped_session[AsyncSession],
) -> None:
    def add(session: Session, number: int) -> Order:
        return Order(number)

    async def async_add(session: AsyncSession, number: int) -> Order:
        return Order(number)

    assert_type(join(connection).enqueue("orders", 1), str)
    assert_type(join(session).once("key", add, 1), Order)
    assert_type(await join(async_session).once("key", async_add, 1, fingerprint=1), Order)
    assert_type(await join(scoped).enqueue("orders", 1), str)

    join(session).once("key", add, "one")  # type: ignore[arg-type]
    await join(async_session).once("key", async_add, "one")  # type: ignore[arg-type]


@policy
async def fetch(number: int) -> Order:
    return Order(number)


async def retrying() -> None:
    assert_type(await fetch(1), Order)
    assert_type(await policy.call(fetch, 1), Order)
    assert_type(policy.call(Order, 1), Order)

    await fetch("one")  # type: ignore[arg-type]
    policy.call(Order, "one")  # type: ignore[arg-type]


@worker.handler("orders")
async def ship(message: Message[Order]) -> None:
    assert_type(message.payload, Order)
    print(message.payload.missing)  # type: ignore[attr-defined]


@worker.handler("ledger", transactional=True, batch=10)
async def record(tx: AsyncTransaction, messages: list[Message[Order]]) -> None:
    await ship(messages[0])


@worker.handler("anything")
def log(message: Message) -> None:
    assert_type(message.payload, Any)


async def handlers(text: Message[str]) -> None:
    log(text)
    await ship(text)  # type: ignore[arg-type]
    worker.handler("orders", batch="ten")  # type: ignore[arg-type]


def migrations() -> None:
    context.configure(include_name=ignore_tables(schema="onceward"))
    upgrade("latest")  # type: ignore[arg-type]
