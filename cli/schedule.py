"""`ogive schedule`."""


def schedule() -> None:
    raise NotImplementedError
