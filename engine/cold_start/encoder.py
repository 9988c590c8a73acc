"""The process that embeds text: `MODEL local|download`, with a JSON array in and a .npy file out."""

import io
import sys
from collections.abc import Sequence

import msgspec
import numpy as np
import torch
from transformers import AutoModel, AutoTokenizer

from ogive.models.compiled import Array

_MAX_TOKENS = 256
_BATCH = 32


def encode(texts: Sequence[str], name: str, *, may_download: bool) -> Array:
    """The mean of each text's token vectors, at unit length."""
    options = {"local_files_only": not may_download, "trust_remote_code": False}
    tokenizer = AutoTokenizer.from_pretrained(name, **options)
    model = AutoModel.from_pretrained(name, **options)
    order = np.argsort([len(text) for text in texts], kind="stable")  # so that a batch needs little padding
    means = []
    with torch.inference_mode():
        for start in range(0, len(order), _BATCH):
            batch = [texts[at] for at in order[start : start + _BATCH]]
            tokens = tokenizer(
                batch, padding=True, truncation=True, max_length=_MAX_TOKENS, return_tensors="pt"
            )
            sums = (model(**tokens).last_hidden_state * tokens["attention_mask"][..., None]).sum(dim=1)
            means.append(torch.nn.functional.normalize(sums.float()).numpy())
    return np.asarray(np.concatenate(means)[np.argsort(order)])


if __name__ == "__main__":
    try:
        vectors = encode(
            msgspec.json.decode(sys.stdin.buffer.read()), sys.argv[1], may_download=sys.argv[2] == "download"
        )
    except (OSError, ValueError) as error:
        sys.exit("\n" + str(error).strip().splitlines()[0])
    np.save(file := io.BytesIO(), vectors)
    sys.stdout.buffer.write(file.getvalue())
