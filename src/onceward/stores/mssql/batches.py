"""What the text of one of the function's T-SQL batches says about it."""

import re
from typing import NamedTuple

# What a driver's own `commit()` and `rollback()` are meant to do.
COMMIT_ALL, ROLLBACK_ALL = "while @@trancount > 0 commit", "if @@trancount > 0 rollback"

_COMMENT = r"--[^\n]*|/\*.*?\*/"
_NOT_CODE = re.compile(rf"""{_COMMENT}|'[^']*'|"[^"]*"|\[[^\]]*\]|[@#]+\w+""", re.S)
_GAP = rf"(?:[\s;]|{_COMMENT})*+"
_LONE_SAVEPOINT = re.compile(
    rf"""{_GAP}(save|rollback)\s+tran(?:saction)?\s+(\w+|\[[^\]]+\]|"[^"]+"){_GAP}""", re.I | re.S
)
# A batch that starts with any other word may be the name of a procedure.
_PLAIN_START = re.compile(r"[\s;(]*(select|with|insert|update|delete|merge|declare|set|if)\b", re.I)
_DEFINITION = re.compile(r"\s*(create|alter)\s+(or\s+alter\s+)?(proc|procedure|trigger)\b", re.I)
_CONTROL = re.compile(r"\b(commit|rollback|exec|execute)\b", re.I)
_SAVE = re.compile(r"\bsave\s+tran(saction)?\b", re.I)
_USE = re.compile(r"\buse\b(?!\s+(hint\s*\(|plan\b))", re.I)
_IMPERSONATE = re.compile(r"\bexec(?:ute)?\s+as\s+(?:user|login)\b", re.I)
_REVERT = re.compile(r"\brevert\b", re.I)
# SET with an option's name, and not with a column's or a variable's.
_SET_OPTION = re.compile(r"\bset\s+\w++(?!\s*[-+*/%&|^]?=|\.)", re.I)
_SESSION_OBJECT = re.compile(r"\b(into|table|proc|procedure)\s+\[?#|sp_set_session_context", re.I)
_WRITE = re.compile(
    r"\b(insert|update|delete|merge|into|truncate|create|alter|drop|grant|revoke|deny"
    r"|updatetext|writetext|(en|dis)able\s+trigger)\b",
    re.I,
)


class Batch(NamedTuple):
    # The name, if the whole batch is SAVE TRANSACTION name or ROLLBACK TRANSACTION name.
    saves: str | None = None
    rolls_back_to: str | None = None
    # Whether it makes a savepoint in some other way, such as among other statements.
    hides_savepoint: bool = False
    changes_database: bool = False
    # Whether it could commit or roll back, by itself or in a procedure.
    may_end: bool = False
    may_write: bool = False
    # Whether it leaves an option, a context or a temporary table behind.
    changes_session: bool = False
    # How often it says EXECUTE AS, and REVERT.
    impersonations: int = 0
    reverts: int = 0


def read(sql: str) -> Batch:
    if lone := _LONE_SAVEPOINT.fullmatch(sql):
        name = lone[2].strip('[]"')
        return Batch(saves=name) if lone[1].lower() == "save" else Batch(rolls_back_to=name)
    code = _NOT_CODE.sub(" ", sql)
    if _DEFINITION.match(code):  # The rest of the batch is its body, which does not run now.
        return Batch(may_write=True)
    may_end = bool(not _PLAIN_START.match(code) or _CONTROL.search(code))
    return Batch(
        hides_savepoint=bool(_SAVE.search(code)),
        changes_database=bool(_USE.search(code)),
        may_end=may_end,
        may_write=may_end or bool(_WRITE.search(code)),
        changes_session=bool(_SET_OPTION.search(code) or _SESSION_OBJECT.search(sql)),
        impersonations=len(_IMPERSONATE.findall(code)),
        reverts=len(_REVERT.findall(code)),
    )
