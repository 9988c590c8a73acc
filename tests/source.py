"""Where the package's source lies in the checkout."""

import tomllib
from pathlib import Path

ROOT = Path(__file__).parent.parent
FOLDERS = list(
    tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["tool"]["setuptools"]["package-dir"].values()
)
