"""`ogive learning`."""


def learning() -> None:
    raise NotImplementedError
