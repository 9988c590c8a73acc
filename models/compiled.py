"""How kernels are compiled, and how the records that they work on are declared."""

import struct
from collections.abc import Callable
from typing import Annotated, Any, ClassVar, Self, TypeVar, cast, get_args, get_origin, get_type_hints

import numpy as np
from numba import typeof
from numba.extending import register_jitable
from numpy.typing import NDArray

from .cache_folders import cached_njit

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

_STRUCT_CODES = {"b1": "?", "u1": "B", "u2": "H", "u4": "I", "i4": "i", "i8": "q", "f4": "f", "f8": "d"}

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

    @classmethod
    def of(cls, **fields: Any) -> Self:
        """One constant record, such as a prior. Every field must be named."""
        names = cls.dtype.names or ()
        if fields.keys() != set(names):
            raise TypeError(f"{cls.__name__} takes exactly these fields: {', '.join(names)}")
        records = np.array([tuple(fields[name] for name in names)], cls.dtype).view(np.recarray)
        records.flags.writeable = False
        return cast(Self, records[0])

    @classmethod
    def packer(cls, *fields: str) -> Callable[..., bytes]:
        """A function from the values of these scalar fields to a record's bytes. The others are zero."""
        names = cls.dtype.names or ()
        if fields != tuple(name for name in names if name in fields):
            raise TypeError(f"the fields of {cls.__name__} come in this order: {', '.join(names)}")
        layout = "<"
        for name in names:
            field = cls.dtype[name]
            layout += _STRUCT_CODES[field.str[1:]] if name in fields else f"{field.itemsize}x"
        return struct.Struct(layout).pack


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
    compiled = cached_njit(function, nogil=True, error_model="numpy", no_cfunc_wrapper=True, **options)
    return cast(Function, compiled)
