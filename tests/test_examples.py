"""Runs the examples in docstrings. The source imports only as `ogive.*`, so pytest cannot collect them."""

import doctest
import importlib
from pathlib import Path

import pytest

from tests.source import FOLDERS, ROOT

MODULES_WITH_EXAMPLES = [
    ".".join(["ogive", *file.relative_to(ROOT).with_suffix("").parts]).removesuffix(".__init__")
    for folder in FOLDERS
    for file in sorted((ROOT / folder).rglob("*.py"))
    if ">>> " in file.read_text("utf-8")
]


@pytest.mark.parametrize("name", MODULES_WITH_EXAMPLES)
def test_examples(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    module = importlib.import_module(name)
    failed, attempted = doctest.testmod(module, optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    assert failed == 0
    assert attempted == Path(module.__file__).read_text("utf-8").count(">>> "), "doctest missed an example"
