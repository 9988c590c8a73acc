"""`ogive forecast`."""


def forecast() -> None:
    raise NotImplementedError
