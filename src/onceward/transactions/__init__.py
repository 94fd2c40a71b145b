"""Transactions that apply once, with the messages that follow them."""

from onceward.transactions._async.database import AsyncDatabase
from onceward.transactions._async.transaction import AsyncTransaction
from onceward.transactions._sync.database import Database
from onceward.transactions._sync.transaction import Transaction

__all__ = ["AsyncDatabase", "AsyncTransaction", "Database", "Transaction"]
