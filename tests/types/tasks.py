"""The application's tasks and workflows. As in application.py, nothing runs it."""

from dataclasses import dataclass
from typing import assert_type

from sqlalchemy.ext.asyncio import AsyncSession
from sqlalchemy.orm import Session

import onceward
from onceward import AsyncFlow, AsyncTransaction, Flow, Transaction

db = onceward.Database("sqlite:///shop.db")
async_db = onceward.AsyncDatabase("sqlite:///shop.db")


@dataclass
class Receipt:
    cents: int


@onceward.task
def thumbnail(photo: int, size: int = 256) -> str:
    return f"{photo}-{size}"


@onceward.task(queue="billing", keep=60)
async def charge(cents: int) -> Receipt:
    return Receipt(cents)


@onceward.task(transactional=True)
def book(tx: Transaction, cents: int) -> Receipt:
    return Receipt(cents)


def reserve(tx: Transaction, item: str) -> int:
    return len(item)


async def price(item: str) -> int:
    return len(item)


@onceward.workflow
def pack(flow: Flow, item: str) -> Receipt:
    assert_type(flow.transaction("reserve", reserve, item, undo=reserve), int)
    flow.transaction("wrong", reserve, 1)  # type: ignore[arg-type]
    flow.step("wrong", Receipt, "one")  # type: ignore[arg-type]
    return assert_type(flow.step("bill", Receipt, 1), Receipt)


@onceward.workflow(version=2)
async def checkout(flow: AsyncFlow, item: str) -> int:
    child = await flow.start("pack", pack, item)
    assert_type(await flow.result(child), Receipt)
    await flow.start("wrong", pack, 1)  # type: ignore[arg-type]
    return assert_type(await flow.step("price", price, item), int)


def starting(tx: Transaction, session: Session) -> None:
    assert_type(thumbnail.start(tx, 7, size=64), str)
    assert_type(thumbnail.using(id=7, delay=5).start(session, 7), str)
    assert_type(book.start(tx, 100), str)
    assert_type(pack.start(tx, item="tea"), str)
    assert_type(db.run(thumbnail.start, 7), str)
    thumbnail.start(tx, "seven")  # type: ignore[call-overload]
    thumbnail.start(tx)  # type: ignore[call-overload]
    thumbnail.using(delay=5).start(tx, 7, width=64)  # type: ignore[call-overload]
    thumbnail.using(dealy=5)  # type: ignore[call-arg]
    book.start(tx, tx, 100)  # type: ignore[call-overload]
    checkout.start(tx, 7)  # type: ignore[call-overload]


async def starting_async(tx: AsyncTransaction, session: AsyncSession) -> None:
    assert_type(charge.start(tx, 100), str)
    assert_type(await charge.start(session, 100), str)
    await checkout.signal(session, "run", "packed", 1)
    checkout.cancel(tx, "run")


async def results(run: str) -> None:
    assert_type(thumbnail.result(db, run), str)
    assert_type(charge.result(db, run, timeout=5), Receipt)
    assert_type(await book.result(async_db, run), Receipt)
    assert_type(pack.result(db, run), Receipt)
    assert_type(await checkout.result(async_db, run), int)


def serving(worker: onceward.Worker) -> None:
    worker.add(thumbnail, charge, book, pack, checkout)
    worker.schedule("nightly", thumbnail, cron="0 3 * * *", args=[7])
    worker.add(reserve)  # type: ignore[arg-type]
