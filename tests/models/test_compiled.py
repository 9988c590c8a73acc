"""The cache of compiled kernels."""

import subprocess
import sys

KERNEL = """
from ogive.models.compiled import kernel
from .relay import SIZE

@kernel
def size():
    return SIZE
"""
ALLOCATING = """
import numpy as np
from ogive.models.compiled import allocating_kernel

@allocating_kernel
def root_of_largest(count):
    return np.arange(count).max() ** 0.5
"""


def test_a_kernel_is_compiled_again_when_a_constant_that_it_imports_changes(tmp_path):
    (package := tmp_path / "example").mkdir()
    (package / "user.py").write_text(KERNEL)
    (package / "relay.py").write_text("from .constants import SIZE\n")
    for size in (1, 22):
        (package / "constants.py").write_text(f"SIZE = {size}\n")
        command = [sys.executable, "-c", "from example.user import size; print(size())"]
        assert int(subprocess.check_output(command, cwd=tmp_path)) == size


def test_a_cached_kernel_is_loaded_without_the_compiler(tmp_path):
    (tmp_path / "example.py").write_text(ALLOCATING)
    code = "import sys, example; print(example.root_of_largest(10), 'numba.np.arraymath' in sys.modules)"
    runs = [subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True) for _ in range(2)]
    assert [run.split() for run in runs] == [["3.0", "True"], ["3.0", "False"]]
