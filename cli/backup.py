"""`ogive backup`."""


def backup() -> None:
    raise NotImplementedError


def restore() -> None:
    raise NotImplementedError
