import os
import shutil
import subprocess
import sys
import sysconfig
import zipfile
from pathlib import Path

import pytest
from numba.core.caching import UserProvidedCacheLocator

from ogive.models.cache_folders import cache_roots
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
    environment = os.environ | {"PYTHONPATH": path, "NUMBA_CACHE_DIR": ""}
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "regression" in done.stdout
    assert "<svg" in (tmp_path / "found" / "report.html").read_text("utf-8")


def lend_compiled_kernels(package):
    """Saves a minute. Numba names the last folder of a cached kernel after the path of its source."""
    for root in filter(Path.exists, cache_roots()):
        for digest in root.glob("ogive.*/*"):
            source = Path(*digest.parent.name.split(".")[1:])
            compiled = digest / UserProvidedCacheLocator.get_suitable_cache_subpath(ROOT / source)
            lent = package / "models" / "__pycache__" / "kernels" / digest.relative_to(root)
            lent /= UserProvidedCacheLocator.get_suitable_cache_subpath(package / source)
            if compiled.exists():
                shutil.copytree(compiled, lent, dirs_exist_ok=True)
