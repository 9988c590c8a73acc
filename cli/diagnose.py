"""`ogive diagnose`."""


def diagnose() -> None:
    raise NotImplementedError
