import importlib

import pytest

from tests.support import skip_for_missing


def driver(name):
    """Import a driver that may need a system library."""
    try:
        return importlib.import_module(name)
    except ImportError as missing:
        skip_for_missing(f"{name} cannot be imported: {missing}")


def error_of(fn, *args, **kwargs):
    with pytest.raises(Exception) as caught:
        fn(*args, **kwargs)
    return caught.value
