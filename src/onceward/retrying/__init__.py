"""Retry any call. A policy is a detector (what is transient) and a back-off (how long to wait)."""

from onceward.retrying import backoff
from onceward.retrying.detector import Detector
from onceward.retrying.durations import Duration, seconds
from onceward.retrying.policy import Attempt, Policy, retry

__all__ = ["Attempt", "Detector", "Duration", "Policy", "backoff", "retry", "seconds"]
