"""The operator's web pages, over the admin API. Django's admin serves them without Starlette."""

from typing import TYPE_CHECKING

from onceward.errors import MissingDriver

if TYPE_CHECKING:
    from onceward.dashboard.app import create_app
else:

    def __getattr__(name: str) -> object:
        if name != "create_app":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        try:
            import jinja2  # noqa: F401
            import starlette  # noqa: F401
            import uvicorn  # noqa: F401
        except ModuleNotFoundError as missing:
            raise MissingDriver(
                f"The dashboard needs {missing.name}. Install Onceward's [dashboard] extra."
            ) from None
        from onceward.dashboard.app import create_app

        return create_app


__all__ = ["create_app"]
