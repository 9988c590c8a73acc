"""Sentence embeddings, made in a process of their own, which holds up no thread and frees its memory."""

import io
import subprocess
import sys
from collections.abc import Sequence
from functools import lru_cache
from importlib.util import find_spec
from typing import NamedTuple

import msgspec
import numpy as np

from ogive.models.compiled import Array

DEFAULT_TEXT_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
MAX_TEXTS = 50_000

_MAX_CHARACTERS = 4000  # more than the model reads


class NoTextModelError(ValueError):
    pass


class TextModel(NamedTuple):
    """A name on the Hugging Face hub, or a folder."""

    name: str = DEFAULT_TEXT_MODEL
    may_download: bool = True
    is_required: bool = True  # or else the other features must do, if it cannot be had

    @classmethod
    def of_setting(cls, name: str | None) -> "TextModel":
        """A `text` column alone is no request to use the network."""
        return cls(name or DEFAULT_TEXT_MODEL, may_download=bool(name), is_required=False)

    def embed(self, texts: Sequence[str | None]) -> Array:
        """A row for each text, of NaN where there is none."""
        distinct = tuple(sorted({text[:_MAX_CHARACTERS] for text in texts if text}))
        if len(distinct) > MAX_TEXTS:
            raise NoTextModelError(
                f"there are {len(distinct):,} different texts, and the limit is {MAX_TEXTS:,}"
            )
        if find_spec("transformers") is None:
            raise NoTextModelError("it needs the extra `text`: pip install 'ogive[text]'")
        vectors = _encoded(self.name, self.may_download, distinct)
        places = {text: place for place, text in enumerate(distinct)}
        padded = np.vstack([vectors, np.full_like(vectors[:1], np.nan)])
        return padded[[places[text[:_MAX_CHARACTERS]] if text else -1 for text in texts]]


@lru_cache(maxsize=2)
def _encoded(name: str, may_download: bool, texts: tuple[str, ...]) -> Array:
    source = "download" if may_download else "local"
    command = [sys.executable, "-P", "-m", f"{__package__}.encoder", name, source]
    done = subprocess.run(command, input=msgspec.json.encode(texts), capture_output=True, check=False)
    if done.returncode == 0:
        return np.asarray(np.load(io.BytesIO(done.stdout)))
    if not may_download:
        raise NoTextModelError(f"{name} is not on this machine; set `text_model` to that name to download it")
    cause = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
    raise NoTextModelError(f"the model {name!r} could not be loaded: {cause}")
