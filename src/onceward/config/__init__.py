"""Named policies and transaction settings, from a TOML or YAML file."""

from onceward.config.sections import load_policies, load_subscriptions, load_transactions

__all__ = ["load_policies", "load_subscriptions", "load_transactions"]
