"""The error that every reader of files raises."""


class FileError(ValueError):
    """A file, or one line of it, that cannot be used."""

    def __init__(self, name: str, line: int | None, problem: str) -> None:
        super().__init__(f"{name}: {problem}" if line is None else f"{name}:{line}: {problem}")
