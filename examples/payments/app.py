"""A payment service that charges once for each Idempotency-Key. See README.md."""

import os
import sqlite3
from contextlib import asynccontextmanager, closing
from typing import Annotated

from fastapi import FastAPI, Header, HTTPException
from pydantic import BaseModel, Field
from sqlalchemy.ext.asyncio import create_async_engine
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column

import onceward

engine = create_async_engine(os.environ.get("DATABASE_URL", "sqlite+aiosqlite:///payments.db"))
db = onceward.AsyncDatabase(engine)
worker = onceward.Worker(db)

CARD_LIMIT = 100_000


class Base(DeclarativeBase):
    pass


class Payment(Base):
    __tablename__ = "payments"
    id: Mapped[int] = mapped_column(primary_key=True)
    customer: Mapped[str]
    cents: Mapped[int]
    authorisation: Mapped[str]


class Charge(BaseModel):
    customer: str = Field(pattern=r"^\w{1,50}$")
    cents: int = Field(gt=0)


def tell_card_network(authorisation: str, state: str) -> None:
    """Plays the outside service, in a file of its own. Only a held authorisation can change.

    So a repeat does nothing, and neither does a hold that arrives after its own release.
    """
    with closing(sqlite3.connect("card_network.db", isolation_level=None)) as network:
        network.execute("create table if not exists holds (id text primary key, state text)")
        network.execute(
            "insert into holds values (?1, ?2)"
            " on conflict (id) do update set state = ?2 where state = 'held'",
            [authorisation, state],
        )


async def authorise(authorisation: str, cents: int) -> None:
    if cents > CARD_LIMIT:
        raise HTTPException(402, "The card was declined.")
    tell_card_network(authorisation, "held")


@asynccontextmanager
async def lifespan(app: FastAPI):
    await db.migrate()
    async with engine.begin() as connection:
        await connection.run_sync(Base.metadata.create_all)
    yield
    await engine.dispose()


app = FastAPI(lifespan=lifespan)


async def record(tx: onceward.AsyncTransaction, charge: Charge, hold: onceward.Hold) -> dict:
    payment = Payment(customer=charge.customer, cents=charge.cents, authorisation=hold.id)
    tx.session.add(payment)
    await tx.session.flush()
    await tx.confirm(hold)
    return {"id": payment.id, "cents": payment.cents, "authorisation": hold.id}


@app.post("/payments", status_code=201)
async def pay(charge: Charge, idempotency_key: Annotated[str, Header(pattern=r"^[!-~]{1,200}$")]):
    # A repeat gets the first answer without running `record`, so its own hold is released.
    key = f"{charge.customer}:{idempotency_key}"
    try:
        async with db.reserve("authorisations", charge.model_dump(), ttl=60) as hold:
            await authorise(hold.id, charge.cents)
            return await db.run(record, charge, hold, once=key, fingerprint=charge.model_dump())
    except onceward.KeyReused:
        raise HTTPException(422, "This Idempotency-Key was used for another payment.") from None
    except (onceward.OutcomeUnknown, onceward.ReservationExpired):
        raise HTTPException(503, "Send the request again with the same key.") from None


@worker.handler("authorisations")
def settle(message: onceward.Message) -> None:
    state = "captured" if message.headers["action"] == "confirm" else "released"
    tell_card_network(message.headers["hold"], state)


if __name__ == "__main__":
    worker.run()
