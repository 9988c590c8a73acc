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


def test_a_kernel_is_compiled_again_when_a_constant_that_it_imports_changes(tmp_path):
    (package := tmp_path / "example").mkdir()
    (package / "user.py").write_text(KERNEL)
    (package / "relay.py").write_text("from .constants import SIZE\n")
    for size in (1, 22):
        (package / "constants.py").write_text(f"SIZE = {size}\n")
        command = [sys.executable, "-c", "from example.user import size; print(size())"]
        assert int(subprocess.check_output(command, cwd=tmp_path)) == size
