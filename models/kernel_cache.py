"""Numba's cache on disk, made to notice edits in other files and to load a kernel without the compiler.

It builds on private names of Numba, whose version is therefore bounded.
"""

import re
import zlib
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

from numba.core.caching import CompileResultCacheImpl, FunctionCache
from numba.core.runtime import rtsys


class _Contents(CompileResultCacheImpl):  # type: ignore[misc]
    def reduce(self, compiled: Any) -> tuple[Any, ...]:
        """Without callees' empty environments: loading those imports Numba's library, and with it SciPy."""
        *rest, environments = super().reduce(compiled)
        return *rest, tuple(each for each in environments if each.consts)


class KernelCache(FunctionCache):  # type: ignore[misc]
    _impl_class = _Contents

    def __init__(self, function: Callable[..., Any]) -> None:
        # Numba files by the qualified name, and by itself misses edits to a callee or constant elsewhere.
        function.__qualname__ += f"_{_checksum_with_imports(function.__code__.co_filename):08x}"
        super().__init__(function)

    def load_overload(self, signature: Any, context: Any) -> Any:
        """Numba's own first sets up all that it could compile, which takes a third of a second."""
        rtsys.initialize(context)
        with self._guard_against_spurious_io_errors():
            return self._load_overload(signature, context)


@cache
def _read_module(file: str) -> tuple[int, list[str]]:
    """A module's checksum, and the modules of this package that it imports."""
    source = (path := Path(file)).read_bytes()
    imports = re.findall(rb"\nfrom (\.|ogive\.)([\w.]+) import", b"\n" + source)
    folders = {b".": path.parent, b"ogive.": Path(__file__).parents[1]}
    files = (folders[start] / f"{name.decode().replace('.', '/')}.py" for start, name in imports)
    return zlib.crc32(source), [str(each) for each in files if each.exists()]


@cache
def _checksum_with_imports(file: str) -> int:
    reached = [file]
    for module in reached:
        reached += [each for each in dict.fromkeys(_read_module(module)[1]) if each not in reached]
    return zlib.crc32(repr([_read_module(module)[0] for module in reached]).encode())
