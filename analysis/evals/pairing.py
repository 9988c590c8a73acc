"""Which run of OLD is compared with which run of NEW, where each side holds several."""

from typing import NamedTuple

from .results import Results, listed


class Pair(NamedTuple):
    scale: str
    subject: str | None  # None where there is only one pair on the scale
    old: Results
    new: Results


def pair_up(old: Results, new: Results, incomplete: list[str], notes: list[str]) -> list[Pair]:
    """By scale, and then for eval logs by what each subject is. Never by position.

    What OLD has and NEW lacks is added to `incomplete`, and the reverse to `notes`.
    """
    old_scales, new_scales = old.values("scale"), new.values("scale")
    if len(old_scales) == len(new_scales) == 1:
        scales = {new_scales[0]: (old, new)}
    else:
        shared = _shared("scale", {scale: scale for scale in old_scales if scale in new_scales}, old, new)
        _tell_unmatched("scale", shared, old, new, incomplete, notes)
        scales = {scale: (old.where(scale=scale), new.where(scale=scale)) for scale in shared}
    return [
        Pair(scale, *pair)
        for scale, (before, after) in scales.items()
        for pair in _by_subject(before, after, incomplete, notes)
    ]


def _by_subject(
    old: Results, new: Results, incomplete: list[str], notes: list[str]
) -> list[tuple[str | None, Results, Results]]:
    old_subjects, new_subjects = old.values("subject"), new.values("subject")
    if not (old.logs and new.logs) or len(old_subjects) == len(new_subjects) == 1:
        return [(None, old, new)]
    matches: dict[str, str] = {}
    for subject in old_subjects:
        # A run that stood alone has no settings in its name.
        same = [other for other in new_subjects if _identity(old, subject) == _identity(new, other)]
        if len(same) == 1 and same[0] not in matches.values():
            matches[subject] = same[0]
    unmatched = [each for each in new_subjects if each not in matches.values()]
    matches |= {each: each for each in old_subjects if each not in matches and each in unmatched}
    _tell_unmatched("subject", _shared("subject", matches, old, new), old, new, incomplete, notes)
    return [(after, old.where(subject=before), new.where(subject=after)) for before, after in matches.items()]


def _identity(results: Results, subject: str) -> set[tuple[object, ...]]:
    logs = (log for log in results.logs if log.subject == subject)
    return {(log.model, log.task, *sorted(log.settings.items())) for log in logs}


def _shared(field: str, matches: dict[str, str], old: Results, new: Results) -> dict[str, str]:
    if not matches:
        raise ValueError(
            f"cannot tell which {field}s to compare: OLD has {listed(old.values(field))}, and NEW has"
            f" {listed(new.values(field))}; give one log for each side, or name two runs with --from"
        )
    return matches


def _tell_unmatched(
    field: str, matches: dict[str, str], old: Results, new: Results, incomplete: list[str], notes: list[str]
) -> None:
    if lacking := [value for value in old.values(field) if value not in matches]:
        incomplete.append(f"NEW has nothing to compare with OLD's {field} {listed(lacking)}")
    if added := [value for value in new.values(field) if value not in matches.values()]:
        notes.append(f"OLD has nothing to compare with NEW's {field} {listed(added)}")
