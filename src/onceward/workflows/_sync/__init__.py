# Generated from ../_async/__init__.py by scripts/generate_sync.py.
"""Edit these. `scripts/generate_sync.py` writes `_sync` from them."""
