"""Dates that spell out the weekday or the month, as Moodle writes them in its users' languages."""

import re
from functools import lru_cache

# English, German, French, Spanish, Portuguese, Italian, Dutch and the Scandinavian languages.
_MONTHS = (
    "january januar jänner janvier enero janeiro gennaio januari",
    "february februar février febrero fevereiro febbraio februari",
    "march märz mars marzo março maart marts",
    "april avril abril aprile",
    "may mai mayo maio maggio mei maj",
    "june juni juin junio junho giugno",
    "july juli juillet julio julho luglio",
    "august août agosto augustus augusti",
    "september septembre septiembre setiembre setembro settembre",
    "october oktober octobre octubre outubro ottobre",
    "november novembre noviembre novembro",
    "december dezember décembre diciembre dezembro dicembre desember",
)
_WEEKDAY = re.compile(r"^(?:[^\W\d]|-)+\.?,\s+|^(?:[^\W\d]|-)+\s+(?=\d+\.?\s+[^\W\d]{2})")
_DAY_FIRST = re.compile(r"(\d{1,2})\.?\s+(?:de\s+)?([^\W\d]{3,})\.?\s+(?:de\s+)?(\d{4})\b,?(.*)")
_EAST_ASIAN = re.compile(r"(\d{4})[年년]\s*(\d{1,2})[月월]\s*(\d{1,2})[日일](.*)")


def with_numbered_month(text: str) -> str:
    """The text without its weekday, and with its date as year/month/day if the month's name is known.

    >>> with_numbered_month("martes, 3 de marzo de 2026, 10:00"), with_numbered_month("3 jui 2026")
    ('2026/3/3 10:00', '3 jui 2026')
    """
    text = _WEEKDAY.sub("", text)
    if found := _EAST_ASIAN.fullmatch(text):
        year, month, day, clock = found.groups()
        return f"{year}/{month}/{day} {clock.strip()}"
    if (found := _DAY_FIRST.fullmatch(text)) and (number := _month_number(found[2].lower())):
        return f"{found[3]}/{number}/{found[1]} {found[4].strip()}"
    return text


@lru_cache(256)
def _month_number(word: str) -> int | None:
    """A name may be cut short, as long as only one month begins so."""
    numbers = [
        number
        for number, names in enumerate(_MONTHS, start=1)
        if any(name.startswith(word) for name in names.split())
    ]
    return numbers[0] if len(numbers) == 1 else None
