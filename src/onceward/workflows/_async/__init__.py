"""Edit these. `scripts/generate_sync.py` writes `_sync` from them."""
