"""Every public name of docs/python.md has a docstring with its arguments, result, errors and an example.

So has each method that the manual shows.
"""

import ast
import importlib
import inspect
import re
import textwrap
from functools import cached_property

import pytest

from ogive.streams.client.exchange import Exchange
from tests.test_public_names import PUBLIC, ROOT

MANUAL = "\n".join(page.read_text("utf-8") for page in (ROOT / "docs").rglob("*.md"))
SHOWN_MEMBERS = set(re.findall(r"\.(\w+)[(`]", MANUAL))


def section(docstring, *titles):
    """The indented lines under a heading such as `Args:`."""
    return "".join(re.findall(rf"^(?:{'|'.join(titles)}):\n((?: +.*\n?)+)", docstring, re.MULTILINE))


def unexplained(names, text):
    return [name for name in names if not re.search(rf"^ +\**{name}:", text, re.MULTILINE)]


def is_ours(thing):
    return getattr(thing, "__module__", "").startswith("ogive.")


def raises(function):
    tree = ast.parse(textwrap.dedent(inspect.getsource(function)))
    return any(isinstance(node, ast.Raise) and node.exc for node in ast.walk(tree))


def function_faults(function, class_docstring=""):
    """A method's example may stand in the docstring of its class."""
    docstring = inspect.getdoc(function) or ""
    signature = inspect.signature(function)
    arguments = [name for name in signature.parameters if name not in ("self", "cls")]
    for name in unexplained(arguments, section(docstring, "Args")):
        yield f"`Args:` lacks {name}"
    if signature.return_annotation not in (None, "None", Exchange[None]) and not section(
        docstring, "Returns", "Yields"
    ):
        yield "no `Returns:`"
    if raises(function) and not section(docstring, "Raises"):
        yield "no `Raises:`"
    if ">>> " not in docstring and not re.search(rf"(>>>|\.\.\.) .*\.{function.__name__}\(", class_docstring):
        yield "no example"


def class_faults(kind):
    docstring = inspect.cleandoc(vars(kind).get("__doc__") or "")
    fields = [name for name in inspect.signature(kind).parameters if not name.startswith("_")]
    for name in unexplained(fields, section(docstring, "Args", "Attributes")):
        yield f"`Args:` or `Attributes:` lacks {name}"
    if ">>> " not in docstring:
        yield "no example"
    members = {
        name: each for base in kind.__mro__[::-1] if is_ours(base) for name, each in vars(base).items()
    }
    for name, member in members.items():
        function = getattr(member, "__func__", member)
        if name not in SHOWN_MEMBERS:
            continue
        if isinstance(member, property | cached_property) and not member.__doc__:
            yield f"{name}: no docstring"
        elif inspect.isfunction(function) and is_ours(function):
            yield from (f"{name}: {fault}" for fault in function_faults(function, docstring))


@pytest.mark.parametrize("path", [f"{module}.{name}" for module, names in PUBLIC.items() for name in names])
def test_a_public_name_is_documented(path):
    module_name, name = path.rsplit(".", 1)
    module = importlib.import_module(module_name)
    thing = getattr(module, name)
    if inspect.isclass(thing):
        assert list(class_faults(thing)) == []
    elif callable(thing):
        assert list(function_faults(thing)) == []
    else:
        assert f"`{name}`" in module.__doc__
