"""`ogive trace`."""


def trace() -> None:
    raise NotImplementedError
