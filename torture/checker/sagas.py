"""Each step and undo of a saga is a transfer named `saga/step`, stamped when its call began."""

from collections import Counter, defaultdict

from torture.checker.evidence import Verdict

# "c" is its child's step. One that fails rolls "e" back, and one that is cancelled never starts it.
_UNDONE = ["a", "b", "c", "d", "undo-d", "undo-b", "undo-a"]
# By its fate: its transfers, and the state that is stored at its end.
_COURSES = {"done": (list("abcde"), 6), "failed": (_UNDONE, 7), "cancelled": (_UNDONE, 8)}


def sagas(evidence):
    violations = []
    for era in evidence.eras:
        tables, is_last = era.closing, era.closing is evidence.final
        fates, applied = _fates(evidence, tables), _applied(tables)
        violations += [
            f"{id} exists, and no committed transaction started it"
            for id in sorted((applied.keys() | tables.sagas.keys()) - fates.keys())
        ]
        for id, fate in fates.items():
            (course, end), steps, state = _COURSES[fate], applied[id], tables.sagas.get(id)
            if steps != (course if is_last else course[: len(steps)]):
                violations.append(f"{id}, to end as {fate}, applied: {' '.join(steps)}")
            elif is_last and state != end:
                violations.append(f"{id}, to end as {fate}, was left in the state {state}")
    counts = Counter(_fates(evidence, evidence.final).values())
    steps = [step for each in _applied(evidence.final).values() for step in each]
    undos = sum(step.startswith("undo") for step in steps)
    examined = (
        f"{counts['done']:,} done, {counts['failed']:,} failed and {counts['cancelled']:,} "
        f"cancelled, with {len(steps) - undos:,} transaction steps and {undos:,} undos"
    )
    return Verdict("Sagas", examined, violations)


def _fates(evidence, tables):
    return {
        id: fate
        for attempt, (id, fate), undone in evidence.deeds["saga"]
        if not undone and tables.has_committed(attempt)
    }


def _applied(tables):
    applied = defaultdict(list)
    for name, *_ in sorted(tables.transfers, key=lambda row: row[1]):
        if name.startswith("saga-"):
            id, step = name.split("/")
            applied[id].append(step)
    return applied
