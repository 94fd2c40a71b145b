"""Schedules: a row each, which any worker advances in the commit that enqueues its tick.

Times here are whole milliseconds since 1970, by the database's clock, so they compare exactly.
"""
