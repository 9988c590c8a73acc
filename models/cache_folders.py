"""Gives Numba's cache a folder for each state of the sources that a kernel can reach.

Numba notices an edit to a kernel's own file, but not to a function or constant that the kernel imports. So a
module's kernels are cached in `ROOT/MODULE/DIGEST`, where the digest covers the module and all of Ogive that
it imports, directly or not. The root is the first of `cache_roots` that can be written.
"""

import hashlib
import os
import re
import shutil
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any

from numba import NumbaError, config, njit

KEPT_FOLDERS = 4  # for each module: enough to move between a few branches or releases without compiling

_PACKAGE = Path(__file__).parents[1]
# Parsing the sources in full would slow every start.
_IMPORT = re.compile(r"\nfrom (\.+|ogive\.)([\w.]*) import (\([^)]*|.*)")
_config_lock = threading.Lock()


def cached_njit(function: Callable[..., Any], **options: Any) -> Any:
    """As `numba.njit(cache=True)`. Where no cache can be written, each process compiles for itself."""
    if config.DISABLE_JIT:
        return function
    for root in cache_roots():
        try:
            folder = _open_folder(root / function.__module__, Path(function.__code__.co_filename))
            dispatcher = _njit_cached_in(folder, function, options)
        except (OSError, RuntimeError):  # the second is Numba's, when it can write nowhere
            continue
        # Numba may fall back to a folder of its own choice, where an edit to an import would go unseen.
        if Path(dispatcher.stats.cache_path).is_relative_to(folder):
            dispatcher.compile = partial(_compile_despite_cache, dispatcher, dispatcher.compile)
            return dispatcher
    return njit(**options)(function)


def cache_roots() -> list[Path]:
    """In Numba's own order: under `NUMBA_CACHE_DIR`, beside the sources, and in the user's cache."""
    roots = []
    if config.CACHE_DIR:
        roots.append(Path(config.CACHE_DIR) / "ogive")
    roots.append(_PACKAGE / "models" / "__pycache__" / "kernels")
    with suppress(RuntimeError):  # the user has no home
        user_cache = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
        roots.append(Path(user_cache) / "ogive" / "kernels")
    return roots


def _njit_cached_in(folder: Path, function: Callable[..., Any], options: dict[str, Any]) -> Any:
    """Numba reads its setting as it decorates, so the host program's own kernels are not affected."""
    with _config_lock:
        users_choice = config.CACHE_DIR
        config.CACHE_DIR = str(folder)
        try:
            return njit(cache=True, **options)(function)
        finally:
            config.CACHE_DIR = users_choice


def _compile_despite_cache(dispatcher: Any, load_or_compile: Callable[[Any], Any], signature: Any) -> Any:
    """A damaged file or a full disk costs a compilation, and no more."""
    try:
        return load_or_compile(signature)
    except NumbaError:
        raise  # the fault is in the kernel
    except Exception:  # unpickling a damaged file can raise nearly anything
        for file in Path(dispatcher.stats.cache_path).glob(f"*.{dispatcher.__qualname__}-*"):
            with suppress(OSError):
                file.unlink()
    with suppress(OSError):  # Numba keeps a kernel that it has compiled and cannot save
        load_or_compile(signature)
    return load_or_compile(signature)


@cache
def _open_folder(module_folder: Path, source: Path) -> Path:
    """The folder for the present sources. A new one pushes out those that were used longest ago."""
    folder = module_folder / _digest_with_imports(source)
    if not folder.exists():
        folder.mkdir(parents=True, exist_ok=True)
        with suppress(OSError):  # another process is removing them too
            others = [other for other in module_folder.iterdir() if other != folder]
            others.sort(key=lambda other: other.stat().st_mtime, reverse=True)
            for stale in others[KEPT_FOLDERS - 1 :]:
                shutil.rmtree(stale)
    os.utime(folder)
    return folder


def _digest_with_imports(source: Path) -> str:
    digest = hashlib.sha256()
    reached = [source]
    for file in reached:  # the list grows as imports are found
        own_digest, imports = _read_source(file)
        digest.update(own_digest)
        reached += [imported for imported in imports if imported not in reached]
    return digest.hexdigest()[:16]


@cache
def _read_source(file: Path) -> tuple[bytes, list[Path]]:
    """A file's digest, and the files of its own package or of Ogive that it imports at its top level."""
    source = file.read_bytes()
    imports = []
    for start, module, names in _IMPORT.findall("\n" + source.decode()):
        parent = _PACKAGE if start == "ogive." else file.parents[len(start) - 1]
        path = parent.joinpath(*module.split("."))
        if path.is_dir():
            imports.append(path / "__init__.py")
            imports += [path / f"{name}.py" for name in re.findall(r"\w+", names)]
        else:
            imports.append(path.with_suffix(".py"))
    return hashlib.sha256(source).digest(), [each for each in dict.fromkeys(imports) if each.exists()]
