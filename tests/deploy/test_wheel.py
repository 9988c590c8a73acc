import os
import shutil
import subprocess
import sys
import sysconfig
import zipfile

import pytest

from tests.source import FOLDERS, ROOT


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """A clean copy, since a stale build/ or egg-info in the checkout would hide a missing file."""
    copy = tmp_path_factory.mktemp("source")
    for folder in FOLDERS:
        shutil.copytree(ROOT / folder, copy / folder, ignore=shutil.ignore_patterns("__pycache__", ".*"))
    for file in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / file, copy)
    return copy


@pytest.fixture(scope="module")
def wheel(source):
    subprocess.run([sys.executable, "-m", "build", "--wheel", "--no-isolation", source], check=True)
    [file] = (source / "dist").iterdir()
    with zipfile.ZipFile(file) as archive:
        yield archive


def test_the_wheel_holds_every_source_file_and_nothing_else(source, wheel):
    files = [file for folder in FOLDERS for file in (source / folder).rglob("*") if file.is_file()]
    packed = {name for name in wheel.namelist() if ".dist-info/" not in name}
    assert packed == {f"ogive/{file.relative_to(source).as_posix()}" for file in files}


def test_the_demo_runs_from_the_wheel_outside_the_checkout(wheel, tmp_path):
    site = tmp_path / "site"
    install = [sys.executable, "-m", "pip", "install", "--no-deps", "--no-index", "--no-compile"]
    subprocess.run([*install, "--target", site, wheel.filename], check=True)
    lend_compiled_kernels(site / "ogive")
    # -S skips the hook that makes the checkout importable, so only the wheel can supply `ogive`.
    path = os.pathsep.join([str(site), sysconfig.get_path("purelib"), sysconfig.get_path("platlib")])
    command = [sys.executable, "-S", site / "bin" / "ogive", "demo", "--out", "found"]
    done = subprocess.run(
        command, cwd=tmp_path, env=os.environ | {"PYTHONPATH": path}, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert "regression" in done.stdout
    assert "<svg" in (tmp_path / "found" / "report.html").read_text("utf-8")


def lend_compiled_kernels(package):
    """Saves half a minute. Numba takes a cached kernel only if its source file has the same time stamp."""
    for file in [*package.rglob("*.py")]:
        original = ROOT / file.relative_to(package)
        shutil.copystat(original, file)
        for kernel in original.parent.glob(f"__pycache__/{file.stem}.*.nb[ci]"):
            (file.parent / "__pycache__").mkdir(exist_ok=True)
            shutil.copy(kernel, file.parent / "__pycache__")
