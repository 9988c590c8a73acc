"""Records, and the cache of compiled kernels."""

import errno
import importlib
import os
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from numba import NumbaError, config

from ogive.models import cache_folders
from ogive.models.compiled import F32, F64, I32, I64, Flag, Record

KERNELS = """
from ogive.models.compiled import kernel
from . import relay

@kernel
def inner():
    return relay.SIZE

@kernel
def size():
    return inner()
"""


class Pair(Record):
    mean: F32
    variance: F64


class Row(Record):
    slot: I32
    pair: Pair
    key: I64
    flag: Flag


def test_a_record_is_built_from_all_its_fields_by_name():
    row = Row.of(key=7, flag=True, pair=Pair.of(variance=2.0, mean=0.5), slot=1)
    assert row.item() == (1, (0.5, 2.0), 7, True)
    assert row.pair.variance == 2.0
    with pytest.raises(TypeError, match="mean, variance"):
        Pair.of(mean=0.0)


def test_a_packer_follows_the_layout_and_leaves_other_fields_at_zero():
    packed = Row.packer("slot", "key")(-3, 2**40)
    assert np.frombuffer(packed, Row.dtype).item() == (-3, (0.0, 0.0), 2**40, False)
    with pytest.raises(TypeError, match="order"):
        Row.packer("key", "slot")


class Example:
    """A package whose kernel returns a constant from two imports away."""

    def __init__(self, folder):
        self.package = folder / "example"
        self.cache = folder / "cache"
        self.package.mkdir()
        (self.package / "kernels.py").write_text(KERNELS)
        (self.package / "relay.py").write_text("from .constants import (\n    SIZE,\n)\n")
        self.set_size(1)

    def set_size(self, size):
        (self.package / "constants.py").write_text(f"SIZE = {size}\n")

    def forget(self):
        for name in [name for name in sys.modules if name.partition(".")[0] == "example"]:
            del sys.modules[name]
        cache_folders._read_source.cache_clear()
        cache_folders._open_folder.cache_clear()
        importlib.invalidate_caches()

    def load(self):
        """The kernel, as a new process would import it."""
        self.forget()
        return importlib.import_module("example.kernels").size

    def run(self):
        """The kernel's result, and whether it came from the cache."""
        size = self.load()
        return size(), bool(size.stats.cache_hits)


@pytest.fixture
def example(tmp_path, monkeypatch):
    example = Example(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    config.reload_config()
    monkeypatch.setattr(config, "CACHE_DIR", str(example.cache))
    yield example
    example.forget()


def test_only_an_edit_that_a_kernel_can_reach_compiles_it_again(example):
    assert example.run() == (1, False)
    (example.package / "unrelated.py").write_text("SIZE = 5\n")
    assert example.run() == (1, True)
    example.set_size(2)
    assert example.run() == (2, False)


def test_the_users_cache_folder_is_used_and_the_setting_left_alone(example):
    example.run()
    assert len(list(example.cache.rglob("*.nbi"))) == 2
    assert Path(config.CACHE_DIR) == example.cache


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
@pytest.mark.parametrize("kept", [0.0, 0.5])
def test_a_truncated_cache_is_compiled_again_and_mended(example, suffix, kept):
    example.run()
    for file in example.cache.rglob(f"*.{suffix}"):
        os.truncate(file, int(kept * file.stat().st_size))
    assert example.run() == (1, False)
    assert example.run() == (1, True)


def test_a_kernel_runs_on_a_full_disk(example, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "replace", refuse)  # the last step of Numba's save
    assert [example.run(), example.run()] == [(1, False), (1, False)]


def test_a_kernel_runs_after_its_folder_was_removed(example):
    size = example.load()
    shutil.rmtree(example.cache)
    assert size() == 1


def test_a_root_that_cannot_be_written_is_passed_over(example, monkeypatch):
    blocked = example.package / "relay.py" / "cache"  # permissions would not stop root
    monkeypatch.setattr(cache_folders, "cache_roots", lambda: [blocked])
    assert [example.run(), example.run()] == [(1, False), (1, False)]
    monkeypatch.setattr(cache_folders, "cache_roots", lambda: [blocked, example.cache])
    assert [example.run(), example.run()] == [(1, False), (1, True)]


def test_only_the_folders_used_last_are_kept(example):
    folders = []
    for size in range(cache_folders.KEPT_FOLDERS + 2):
        example.set_size(size)
        folders.append(Path(example.load().stats.cache_path).parent)
        os.utime(folders[-1], (size, size))
    assert set(folders[0].parent.iterdir()) == set(folders[2:])


def test_a_fault_in_a_kernel_is_still_reported(example):
    example.set_size("object()")
    with pytest.raises(NumbaError):
        example.run()
