"""Writes the frames of an export, and the scale's items and alerts, as files."""

import io
from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Protocol

import msgspec
import polars as pl

from ogive.formats.tables.field_types import FIELD_TYPES
from ogive.formats.text.cells import clean
from ogive.formats.text.writing import write_csv
from ogive.schema.export_frames import ABILITIES, END, HEADER, RESPONSES
from ogive.schema.listings import ExportSummary
from ogive.schema.outputs import Alert

from .exchange import RefusedError

_MOMENT = pl.Datetime("us", "UTC")
_RESPONSES = pl.Schema({"key": pl.Int64(), "received": _MOMENT, **FIELD_TYPES, "time": _MOMENT})
_DEFAULTS = {"min_score": 0.0, "max_score": 1.0}
_ALERT_TYPES = dict.fromkeys(("sequence", "since_sequence"), pl.Int64()) | {"items": pl.List(pl.String)}
_ALERT_NUMBERS = ("step", "change", "low", "high", "points")
_ALL_ALERTS = 10**9


class ExportSource(Protocol):
    def export_bank(self, scale: str) -> bytes: ...

    def alerts(self, scale: str, *, limit: int) -> list[Alert]: ...


def export_scale(
    read: Callable[[int], bytes], service: ExportSource, scale: str, folder: Path, *, csv: bool
) -> ExportSummary:
    folder.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=folder, prefix="partial-export-") as name:
        draft = Path(name)
        frames = _Frames(read)
        tables: dict[str, Iterator[pl.DataFrame]] = {
            "responses": map(_with_all_fields, frames.tables(RESPONSES)),
            "abilities": frames.tables(ABILITIES),
        }
        rows = {name: _write(parts, draft / name, csv=csv) for name, parts in tables.items()}
        cursor = frames.cursor()
        rows["items"] = _write(iter([_items(service, scale)]), draft / "items", csv=csv)
        rows["alerts"] = _write(
            iter([_alerts(service.alerts(scale, limit=_ALL_ALERTS))]), draft / "alerts", csv=csv
        )
        (draft / "cursor.txt").write_text(f"{cursor}\n")
        for table in rows:  # of an earlier export in the other format
            (folder / table).with_suffix(".parquet" if csv else ".csv").unlink(missing_ok=True)
        for file in sorted(draft.iterdir(), key=lambda file: file.stem == "cursor"):
            file.replace(folder / file.name)
    return ExportSummary(rows, cursor)


class _Frames:
    def __init__(self, read: Callable[[int], bytes]) -> None:
        self._read = read
        self._advance()

    def tables(self, kind: bytes) -> Iterator[pl.DataFrame]:
        while self._kind == kind:
            yield pl.read_ipc_stream(io.BytesIO(self._body))
            self._advance()

    def cursor(self) -> str:
        if self._kind != END:
            raise ConnectionError("the service sent an export that this Ogive cannot read")
        return self._body.decode()

    def _advance(self) -> None:
        self._kind, length = HEADER.unpack(self._exactly(HEADER.size))
        self._body = self._exactly(length)

    def _exactly(self, length: int) -> bytes:
        if len(data := self._read(length)) < length:
            raise ConnectionError("the export was cut off; the service's log may have the cause")
        return data


def _with_all_fields(table: pl.DataFrame) -> pl.DataFrame:
    """So that every export has the same columns."""
    whole = table.match_to_schema(_RESPONSES, missing_columns="insert")
    return whole.with_columns(pl.col(name).fill_null(default) for name, default in _DEFAULTS.items())


def _write(parts: Iterator[pl.DataFrame], stem: Path, *, csv: bool) -> int:
    """Takes one part at a time. Returns the count of rows."""
    first = next(parts)
    rows = 0

    def counted() -> Iterator[pl.DataFrame]:
        nonlocal rows
        for part in chain([first], parts):
            rows += len(part)
            yield part

    if csv:
        write_csv(counted(), stem.with_suffix(".csv"))
        return rows
    # Polars cannot append to a Parquet file, but it can stream many files into one.
    with TemporaryDirectory(dir=stem.parent) as spool:
        files = []
        for number, part in enumerate(counted()):
            files.append(Path(spool, f"{number}.arrow"))
            part.write_ipc(files[-1], compression="lz4")
        pl.scan_ipc(files, glob=False).sink_parquet(stem.with_suffix(".parquet"))
    return rows


def _items(service: ExportSource, scale: str) -> pl.DataFrame:
    try:
        file = service.export_bank(scale)
    except RefusedError as refusal:
        if refusal.status != 404:
            raise
        return pl.DataFrame(schema={"item": pl.String})
    texts = pl.read_csv(file, infer_schema=False)
    names = [name for name in ("item", "skill", "score_type", "flags") if name in texts]
    # The bank's file guards text against spreadsheets, which `write_csv` does again where it is needed.
    texts = texts.with_columns(pl.col(names).map_elements(clean, return_dtype=pl.String))
    return texts.with_columns(pl.exclude(names).cast(pl.Float64))


def _alerts(alerts: Sequence[Alert]) -> pl.DataFrame:
    types = dict.fromkeys(Alert.__struct_fields__, pl.String()) | dict.fromkeys(_ALERT_NUMBERS, pl.Float64())
    return pl.DataFrame(msgspec.to_builtins(alerts), pl.Schema(types | _ALERT_TYPES))
