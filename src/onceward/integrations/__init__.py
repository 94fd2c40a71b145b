"""Onceward inside other frameworks. Each needs its own extra."""
