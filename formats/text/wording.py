"""Numbers in sentences."""


def counted(count: int, noun: str) -> str:
    """
    >>> counted(1, "alert"), counted(1200, "alert")
    ('1 alert', '1,200 alerts')
    """
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
