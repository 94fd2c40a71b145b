"""Write each `_sync` package from its `_async` twin. With --check, fail if they have drifted."""

import re
import sys
from pathlib import Path

ROOT = Path(__file__).parent.parent
RULES = [
    (r"(?s) *@overload  # Only in the async form\.\n.*?: \.\.\.\n\n", ""),
    (r"\basync (def|with|for)\b", r"\1"),
    (r"\bawait ", ""),
    (r"\._async\b", "._sync"),
    (r"\b(_?)Async(?=[A-Z])", r"\1"),
    (r"\basync_", ""),
    (r"\b__a(enter|exit|iter|next)__\b", r"__\1__"),
    (r"\basynccontextmanager\b", "contextmanager"),
    (r"\bAbstractAsyncContextManager\b", "AbstractContextManager"),
]


def modules(package):
    return [path for top in ("src", "tests") for path in ROOT.glob(f"{top}/**/{package}/*.py")]


def generate(source):
    text = source.read_text(encoding="utf-8")
    for pattern, replacement in RULES:
        text = re.sub(pattern, replacement, text)
    return f"# Generated from ../_async/{source.name} by scripts/generate_sync.py.\n{text}"


def main():
    wanted = {
        source.parent.with_name("_sync") / source.name: generate(source)
        for source in modules("_async")
    }
    found = {path: path.read_text(encoding="utf-8") for path in modules("_sync")}
    drifted = sorted(path for path in wanted | found if wanted.get(path) != found.get(path))
    if "--check" in sys.argv:
        for path in drifted:
            print(f"{path} is out of date: run python scripts/generate_sync.py")
        return bool(drifted)
    for path in drifted:
        if path in wanted:
            path.parent.mkdir(exist_ok=True)
            path.write_text(wanted[path], encoding="utf-8")
        else:
            path.unlink()
    return 0


if __name__ == "__main__":
    sys.exit(main())
