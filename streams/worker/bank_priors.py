"""Predicts the new items of the service's banks, in threads, so that no decision waits for it."""

import asyncio
from dataclasses import replace
from pathlib import Path

from ogive.engine.cold_start.loading import with_priors
from ogive.formats.banks.writing import format_bank
from ogive.models.bank import Bank
from ogive.state.scale.scale import Scale

# By file, and by scale where the scale has learned anything.
_from_settings: dict[tuple[Path, str | None], Bank] = {}


async def settings_bank(file: Path, bank: Bank, name: str, scale: Scale, text_model: str | None) -> Bank:
    """Each worker predicts once, as it starts. What the scales' owner stores then replaces the others'."""
    key = file, name if scale.responses else None
    if key not in _from_settings:
        _from_settings[key] = await asyncio.to_thread(with_priors, bank, scale, text_model)
    return _from_settings[key]


def uploaded_bank(file: bytes, bank: Bank, scale: Scale, text_model: str | None) -> bytes:
    """The file with its priors written in. One worker makes it, so all of them get the same numbers."""
    predicted = with_priors(bank, scale, text_model)
    return file if predicted is bank else format_bank(replace(predicted, features={}))
