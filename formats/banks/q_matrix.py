"""The skills of a bank that has a column for each."""

import re

from ogive.formats.text.cells import to_score
from ogive.formats.text.source import Source

_SKILL_COLUMN = re.compile(r"(?:skill|kc|attribute|attr)(?:[\s_.-]*\d+|[\s_.:-]+(?P<name>.+))", re.IGNORECASE)


def take_skills(
    features: dict[str, list[str | None]], source: Source, lines: list[int]
) -> list[tuple[str, ...]]:
    """Removes the columns of a Q-matrix, and returns each item's skills.

    `skill2` and `skill: carry` say yes or no. Numbered columns may hold the skills' names instead.
    """
    matches = {name: match for name in features if (match := _SKILL_COLUMN.fullmatch(name))}
    numbered = [name for name, match in matches.items() if not match["name"]]

    def marks(name: str) -> list[float | None]:
        return [to_score({"x": "1"}.get(text.lower(), text), False) if text else 0 for text in features[name]]

    others = [(name, row) for name in numbered for row, mark in enumerate(marks(name)) if mark not in (0, 1)]
    if (
        others
        and any("0" in features[name] for name in numbered)
        and 4 * len(others) < len(numbered) * len(lines)
    ):
        name, row = others[0]
        raise source.error(
            lines[row], f"`{name}` is {str(features[name][row])[:40]!r}, where others are 0 or 1"
        )
    columns: list[list[str | None]] = []
    for name in sorted(matches, key=lambda name: (matches[name]["name"] or "", len(name), name)):
        if others and name in numbered:
            columns.append(features.pop(name))
        elif set(needed := marks(name)) <= {0, 1}:
            columns.append([matches[name]["name"] or name.lower() if mark else None for mark in needed])
            del features[name]
    return [tuple(dict.fromkeys(filter(None, row))) for row in zip(*columns, strict=True)]
