"""`ogive export`: writes a scale's responses, abilities, items and alerts from a running service."""

import os
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from .terminal import Config, Url, check_folder, client_for, out, progress_bar, reporting_bad_input


class Format(StrEnum):
    PARQUET = "parquet"
    CSV = "csv"


def export(
    folder: Annotated[Path, typer.Option("--out", metavar="DIR", help="The folder for the files.")],
    scale: Annotated[
        str | None, typer.Option(help="The scale to export. It is needed if the service has several.")
    ] = None,
    since: Annotated[
        str | None,
        typer.Option(
            metavar="POINT",
            help="Only responses that came or changed since an earlier export's cursor.txt, or since a time.",
        ),
    ] = None,
    file_format: Annotated[Format, typer.Option("--format", help="Of the files.")] = Format.PARQUET,
    url: Url = None,
    config: Config = None,
) -> None:
    """Write a scale's responses, abilities, items and alerts from a running service.

    To go on from an earlier export, give --since its folder, its cursor.txt, or the cursor in that.
    """
    from ogive.schema.settings import load_settings

    with reporting_bad_input(), client_for(load_settings(config=config, url=url)) as client:
        check_folder(folder, (), [])
        if scale is None:
            scale = _only_scale([each.name for each in client.scales(limit=10).scales])
        with progress_bar() as bar:
            bar.add_task("exporting", total=None)
            done = client.export(folder, scale, since=_cursor(since), csv=file_format == Format.CSV)
    counts = ", ".join(f"{name}: {rows:,}" for name, rows in done.rows.items())
    out.print(f"Wrote scale {scale} to {folder}. Rows of {counts}.")


def _only_scale(names: list[str]) -> str:
    if len(names) > 1:
        raise ValueError(f"the service has several scales, so give --scale: {', '.join(names)}")
    return names[0] if names else "default"


def _cursor(since: str | None) -> str | None:
    if since is None:
        return None
    for file in (Path(since, "cursor.txt"), Path(since)):
        if os.path.isfile(file):  # noqa: PTH113  (`Path.is_file` raises for a cursor that is too long a name)
            return file.read_text("utf-8").strip()
    return since
