"""Ready-made detectors for `retry(on=...)`. None of them imports the library that it knows."""

from onceward.detect.databases import postgresql, sqlite

__all__ = ["postgresql", "sqlite"]
