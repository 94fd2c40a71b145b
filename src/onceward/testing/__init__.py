"""Cause the faults that a real network causes, on purpose and at a chosen moment."""

from onceward.testing.cuts import ArmedCut, Cut
from onceward.testing.proxy import FaultProxy

__all__ = ["ArmedCut", "Cut", "FaultProxy"]
