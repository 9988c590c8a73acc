"""Imports point one way, cli -> streams -> state -> models, and the models do no I/O."""

import ast
from importlib.util import resolve_name
from pathlib import Path, PurePosixPath

import pytest

ROOT = Path(__file__).parent.parent
LAYERS = ["models", "state", "streams", "cli"]
NOT_INSTALLED = {"benchmarks", "deploy", "grafana", "tests", *LAYERS}
# What models/ may import. The standard library's modules for files, processes and sockets are not among them.
MATHEMATICS = {"gpytorch", "linear_operator", "llvmlite", "numba", "numpy", "scipy", "torch"}
PURE = {
    *("abc", "bisect", "collections", "contextlib", "copy", "dataclasses", "enum", "functools", "heapq"),
    *("importlib", "itertools", "math", "operator", "re", "statistics", "typing", "warnings", "zlib"),
}
READS_ITS_SOURCE = "models/kernel_cache.py"  # to tell whether a cached kernel is stale
IO_CALLS = {"open", "print", "input", "np.load", "np.save", "np.fromfile", "torch.load", "torch.save"}


def imports_in(file, tree):
    """Absolute names, from anywhere in the file: functions and TYPE_CHECKING blocks too."""
    package = ".".join(["ogive", *PurePosixPath(file).parent.parts])
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}" for alias in node.names)


def is_allowed(file, name):
    layer, (library, *inside) = file.split("/")[0], name.split(".")
    if library == "ogive":
        return bool(inside) and LAYERS.index(inside[0]) <= LAYERS.index(layer)
    if layer == "models":
        return library in MATHEMATICS | PURE or (file, library) == (READS_ITS_SOURCE, "pathlib")
    return library not in NOT_INSTALLED


def faults_in(file, source):
    tree = ast.parse(source)
    faults = [f"{file} imports {name}" for name in imports_in(file, tree) if not is_allowed(file, name)]
    if file.startswith("models/"):
        called = {ast.unparse(node.func) for node in ast.walk(tree) if isinstance(node, ast.Call)}
        faults += [f"{file} calls {name}" for name in sorted(called & IO_CALLS)]
    return faults


@pytest.mark.parametrize("layer", LAYERS)
def test_a_layer_keeps_the_rules(layer):
    files = sorted((ROOT / layer).rglob("*.py"))
    assert files
    found = [faults_in(file.relative_to(ROOT).as_posix(), file.read_text("utf-8")) for file in files]
    assert [fault for faults in found for fault in faults] == []


@pytest.mark.parametrize(
    ("file", "source"),
    [
        ("models/bank.py", "from ..state.scale import Scale"),
        ("models/pairs/__init__.py", "from ... import streams"),
        ("state/stores/base.py", "def late():\n    import ogive.streams.events"),
        ("streams/engine.py", "if TYPE_CHECKING:\n    from ..cli.terminal import out"),
        ("cli/demo.py", "from benchmarks.coupled_worlds import feed"),
        ("models/bank.py", "from pathlib import Path"),
        ("models/bank.py", "import polars"),
        ("models/bank.py", "rows = open('bank.csv')"),
    ],
    ids=["upward", "package", "in a function", "for types", "benchmarks", "pathlib", "polars", "open"],
)
def test_a_breach_is_found(file, source):
    assert len(faults_in(file, source)) == 1
