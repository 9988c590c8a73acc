"""Makes a blocking method and a coroutine method out of one operation."""

import inspect
from collections.abc import Callable, Coroutine
from functools import wraps
from typing import Any, Concatenate, ParamSpec, Protocol, Self, TypeVar, cast, get_args, overload

from .exchange import Exchange, Result

Arguments = ParamSpec("Arguments")
Returned_co = TypeVar("Returned_co", covariant=True)
Class = TypeVar("Class", bound=type)


class Blocking:
    def _perform(self, exchange: Exchange[Result]) -> Result:
        raise NotImplementedError


class Awaiting:
    async def _perform(self, exchange: Exchange[Result]) -> Result:
        raise NotImplementedError


class ClientMethod(Protocol[Arguments, Returned_co]):
    """For type checkers: an operation returns its result on one client, and a coroutine on the other."""

    @overload
    def __get__(self, client: None, owner: type) -> Self: ...
    @overload
    def __get__(self, client: Blocking, owner: type) -> Callable[Arguments, Returned_co]: ...
    @overload
    def __get__(
        self, client: Awaiting, owner: type
    ) -> Callable[Arguments, Coroutine[Any, Any, Returned_co]]: ...


def operation(
    begin: Callable[Concatenate[Any, Arguments], Exchange[Result]],
) -> ClientMethod[Arguments, Result]:
    """Turns a method that returns an exchange into one that has the client perform it."""

    @wraps(begin)
    def method(client: Blocking, /, *arguments: Arguments.args, **keywords: Arguments.kwargs) -> Result:
        return client._perform(begin(client, *arguments, **keywords))

    signature = inspect.signature(begin)
    result = get_args(signature.return_annotation)[-1]
    vars(method).update(is_operation=True, __signature__=signature.replace(return_annotation=result))
    return cast(ClientMethod[Arguments, Result], method)


def with_coroutines(client: Class) -> Class:
    """Gives a class its operations as `async def` methods, which mocks and frameworks know to await."""
    for name, method in inspect.getmembers(client, lambda member: hasattr(member, "is_operation")):
        setattr(client, name, _as_coroutine(method))
    return client


def _as_coroutine(method: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(method)
    async def coroutine(*arguments: Any, **keywords: Any) -> Any:
        return await method(*arguments, **keywords)

    return coroutine
