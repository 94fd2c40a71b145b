"""How the demo looks."""

from time import monotonic

from rich.console import Console
from rich.text import Text

_STYLES = {"shop": "cyan", "mail": "green", "fault": "bold red", "onceward": "bold magenta"}


class Screen:
    def __init__(self) -> None:
        self.console = Console(highlight=False, markup=False, emoji=False)
        self._started = monotonic()

    def heading(self, title: str, note: str = "") -> None:
        self.console.print()
        self.console.print(Text.assemble((title, "bold"), (note and f"  {note}", "dim")))

    def say(self, who: str, what: str) -> None:
        clock = f"{monotonic() - self._started:5.1f}s  "
        line = Text.assemble((clock, "dim"), (f"{who:<10}", _STYLES.get(who, "yellow")), what)
        self.console.print(line, soft_wrap=True)
