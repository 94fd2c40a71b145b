"""A payment service that charges and refunds once for each Idempotency-Key. See README.md."""

import logging
from collections.abc import AsyncGenerator
from contextlib import asynccontextmanager
from typing import Annotated

import cards
from fastapi import Depends, FastAPI, Header, HTTPException, Path, Request
from fastapi.responses import JSONResponse
from models import Entry, Payment, engine, sessions
from pydantic import BaseModel, Field
from sqlalchemy.exc import DBAPIError
from sqlalchemy.ext.asyncio import AsyncSession

import onceward

db = onceward.AsyncDatabase(sessions)
worker = onceward.Worker(db)


class Amount(BaseModel):
    cents: int = Field(gt=0, lt=2**31)


class Charge(Amount):
    customer: str = Field(pattern=r"^\w{1,50}$")


class Posting(BaseModel):
    payment: int
    cents: int


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncGenerator[None]:
    yield
    await engine.dispose()


async def open_session() -> AsyncGenerator[AsyncSession]:
    async with sessions() as session:
        yield session


app = FastAPI(lifespan=lifespan)
Key = Annotated[str, Header(alias="Idempotency-Key", pattern=r"^[!-~]{1,180}$")]


# Onceward's transaction: it is replayed on a fault, and finds out whether a cut COMMIT applied.
@db.transaction
async def record(tx: onceward.AsyncTransaction, charge: Charge, hold: onceward.Hold) -> Posting:
    payment = Payment(customer=charge.customer, cents=charge.cents, authorisation=hold.id)
    tx.session.add(payment)
    await tx.session.flush()
    await tx.confirm(hold)
    posting = Posting(payment=payment.id, cents=payment.cents)
    tx.enqueue("ledger", posting, key=payment.id)
    return posting


@app.post("/payments", status_code=201)
async def pay(charge: Charge, key: Key) -> Posting:
    async with db.reserve("authorisations", charge, ttl=60) as hold:
        if not await cards.authorise(hold.id, charge.cents):
            raise HTTPException(402, "The card was declined.")
        # A repeat gets the first answer without running `record`, so its own hold is released.
        return await record.once(f"pay:{charge.customer}:{key}", fingerprint=charge)(charge, hold)


async def give_back(session: AsyncSession, number: int, amount: Amount) -> Posting:
    payment = await session.get(Payment, number, with_for_update=True)
    if payment is None or payment.refunded + amount.cents > payment.cents:
        raise HTTPException(409, "There is not that much to refund.")
    payment.refunded += amount.cents
    posting = Posting(payment=number, cents=-amount.cents)
    await onceward.join(session).enqueue("ledger", posting, key=number)
    return posting


# The request's own session: nothing is replayed, so after a fault the client sends the key again.
@app.post("/payments/{number}/refunds", status_code=201)
async def refund(
    number: Annotated[int, Path(gt=0, lt=2**31)],
    amount: Amount,
    key: Key,
    session: Annotated[AsyncSession, Depends(open_session)],
) -> Posting:
    posting = await onceward.join(session).once(f"refund:{number}:{key}", give_back, number, amount)
    await session.commit()
    return posting


@app.exception_handler(onceward.KeyReused)
def reused(request: Request, error: Exception) -> JSONResponse:
    return JSONResponse({"detail": "This Idempotency-Key was used for another request."}, 422)


@app.exception_handler(onceward.OutcomeUnknown)
@app.exception_handler(onceward.ReservationExpired)
@app.exception_handler(DBAPIError)
def unsure(request: Request, error: Exception) -> JSONResponse:
    logging.getLogger("payments").warning("%s failed: %s", request.url.path, type(error).__name__)
    return JSONResponse({"detail": "Send the request again with the same key."}, 503)


@worker.handler("ledger", transactional=True)
async def post(tx: onceward.AsyncTransaction, message: onceward.Message[Posting]) -> None:
    tx.session.add(Entry(payment_id=message.payload.payment, cents=message.payload.cents))


@worker.handler("authorisations")
def settle(message: onceward.Message[Charge]) -> None:
    state = "captured" if message.headers["action"] == "confirm" else "released"
    cards.tell(message.headers["hold"], state)
