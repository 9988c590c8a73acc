import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
FOLDERS = ("cli", "models", "state", "streams")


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
