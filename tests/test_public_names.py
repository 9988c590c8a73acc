"""docs/python.md lists exactly the public names."""

import importlib
import re
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import pytest

from ogive.streams import Engine

ROOT = Path(__file__).parent.parent
PAGE = (ROOT / "docs/python.md").read_text("utf-8")
PUBLIC = defaultdict(list)
for module, names in re.findall(r"^\| `(ogive[\w.]+)` \|([^|]+)\|", PAGE, re.MULTILINE):
    PUBLIC[module] += re.findall(r"`(\w+)`", names)


@pytest.mark.parametrize("name", PUBLIC)
def test_a_module_exports_the_listed_names_and_no_others(name):
    module = importlib.import_module(name)
    assert sorted(module.__all__) == sorted(PUBLIC[name])
    assert [each for each in module.__all__ if not hasattr(module, each)] == []


def test_the_listed_methods_of_the_engine_exist():
    methods = re.findall(r"`\.(\w+)", PAGE)
    assert "respond" in methods
    assert [name for name in methods if not hasattr(Engine, name)] == []


def test_the_docs_import_only_public_names():
    imported = [
        (page.name, module, name)
        for page in [ROOT / "README.md", *(ROOT / "docs").rglob("*.md")]
        for module, names in re.findall(r"from (ogive[\w.]*) import ([\w, ]+)", page.read_text("utf-8"))
        for name in re.findall(r"\w+", names)
    ]
    assert imported
    assert [
        (page, module, name) for page, module, name in imported if name not in PUBLIC.get(module, ())
    ] == []


def test_a_client_loads_no_numerical_library():
    program = "import sys; from ogive.streams import Client, Response; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True)
    assert {"numba", "polars", "scipy", "torch"}.isdisjoint(loaded.stdout.split())
