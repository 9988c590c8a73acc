"""How kernels are compiled, and how the records that they work on are declared."""

import re
import zlib
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Annotated, Any, ClassVar, TypeVar, cast, get_args, get_origin, get_type_hints

import numpy as np
from numba import njit, typeof
from numba.extending import register_jitable
from numpy.typing import NDArray

Function = TypeVar("Function", bound=Callable[..., Any])

Array = NDArray[Any]
Flag = Annotated[bool, "?"]
U8 = Annotated[int, "u1"]
U16 = Annotated[int, "<u2"]
U32 = Annotated[int, "<u4"]
I32 = Annotated[int, "<i4"]
I64 = Annotated[int, "<i8"]
F32 = Annotated[float, "<f4"]
F64 = Annotated[float, "<f8"]

# In a kernel `float` leaves a 32-bit value as it is, and the fields of a named tuple must agree in width.
wide = cast(Callable[[float], float], np.float64)


class Record:
    """Declares a packed NumPy record, so that kernels and mypy know its fields by name.

    A field is one of the scalar aliases above, another record, or `Annotated[Array, element, length]`.

    >>> class Point(Record):
    ...     x: F32
    ...     history: Annotated[Array, F64, 2]
    >>> Point.dtype.itemsize
    20
    """

    dtype: ClassVar[np.dtype[np.void]]

    def __init_subclass__(cls) -> None:
        fields = get_type_hints(cls, include_extras=True)
        cls.dtype = np.dtype([(name, _dtype_of(hint)) for name, hint in fields.items() if name != "dtype"])

    @classmethod
    def zeros(cls, count: int) -> Array:
        return np.zeros(count, cls.dtype)


def _dtype_of(hint: Any) -> np.dtype[Any]:
    if get_origin(hint) is not Annotated:
        return cast(np.dtype[Any], hint.dtype)
    _, element, *length = get_args(hint)
    return cast(np.dtype[Any], np.dtype((_dtype_of(element), tuple(length)) if length else element))


def kernel(function: Function) -> Function:
    """Compiles a function that allocates nothing.

    Without Numba's runtime no call counts references to its arrays, so small functions cost nothing.
    """
    return _compile(function, _nrt=False)


def subkernel(function: Function) -> Function:
    """Lets kernels call a function that allocates nothing. It compiles faster, and in Python stays Python."""
    options = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True, "forceinline": True}
    return cast(Function, register_jitable(**options)(function))


def allocating_kernel(function: Function) -> Function:
    """Compiles a function that creates arrays."""
    return _compile(function)


def with_fixed_types(compiled: Function) -> Function:
    """For a kernel whose many arguments never change type: working those out costs more than a short call."""
    entry: Any = None

    def call(*arguments: Any) -> Any:
        nonlocal entry
        entry = entry or compiled.compile(tuple(map(typeof, arguments)))  # type: ignore[attr-defined]
        return entry(*arguments)

    return cast(Function, call)


def _compile(function: Function, **options: bool) -> Function:
    # Numba's cache misses edits to a callee or a constant in another file. It files by the qualified name.
    function.__qualname__ += f"_{_checksum_with_imports(Path(function.__code__.co_filename)):08x}"
    compiler = njit(cache=True, nogil=True, error_model="numpy", no_cfunc_wrapper=True, **options)
    return cast(Function, compiler(function))


@cache
def _read_module(file: Path) -> tuple[int, list[Path]]:
    """A module's checksum, and the modules of this package that it imports."""
    source = file.read_bytes()
    imports = re.findall(rb"^from (\.+)([\w.]+) import", source, re.MULTILINE)
    files = (file.parents[len(dots) - 1] / f"{name.decode().replace('.', '/')}.py" for dots, name in imports)
    return zlib.crc32(source), [each for each in files if each.exists()]


@cache
def _checksum_with_imports(file: Path) -> int:
    reached = [file]
    for module in reached:
        reached += [each for each in dict.fromkeys(_read_module(module)[1]) if each not in reached]
    return zlib.crc32(repr([_read_module(module)[0] for module in reached]).encode())
