"""Named policies, transaction settings and schedules, from a TOML or YAML file."""

from onceward.config.sections import (
    load_policies,
    load_schedules,
    load_subscriptions,
    load_transactions,
)

__all__ = ["load_policies", "load_schedules", "load_subscriptions", "load_transactions"]
