"""The application: what a program that uses Onceward looks like."""

from __future__ import annotations

from email.message import EmailMessage
from typing import TYPE_CHECKING

from onceward import mail

if TYPE_CHECKING:
    from onceward.transactions import Transaction


def address_of(customer: str) -> str:
    return f"{customer}@example.org"


class Shop:
    def __init__(self, *, postgresql: bool) -> None:
        mark = "%s" if postgresql else "?"
        self._insert_order = f"insert into orders values ({mark}, {mark})"
        self._postgresql = postgresql

    def create_tables(self, tx: Transaction) -> None:
        # No unique key: an order that was written twice must show in the count.
        tx.execute("create table orders (number integer, customer text)")
        tx.execute("create table stock (teapots integer)")
        tx.execute("create table reservations (deed text)")
        tx.execute("insert into stock values (100)")

    def place_order(self, tx: Transaction, number: int, customer: str) -> None:
        if self._postgresql:
            tx.execute("set local lock_timeout = '1s'")  # by default it would wait for ever
        tx.execute("update stock set teapots = teapots - 1")
        tx.execute(self._insert_order, [number, customer])
        mail.send(tx, _confirmation(number, customer), key=customer)

    def restock(self, tx: Transaction) -> None:
        tx.execute("update stock set teapots = teapots + 50")

    def reservations(self, tx: Transaction) -> list[str]:
        return [deed for (deed,) in tx.execute("select deed from reservations").fetchall()]

    def order_numbers(self, tx: Transaction) -> list[int]:
        return [number for (number,) in tx.execute("select number from orders").fetchall()]


def _confirmation(number: int, customer: str) -> EmailMessage:
    message = EmailMessage()
    message["From"] = "The Teapot Shop <shop@example.com>"
    message["To"] = address_of(customer)
    message["Subject"] = f"Your order {number}"
    message["X-Order"] = str(number)
    message.set_content("Thank you. Your teapot is on its way.")
    return message
