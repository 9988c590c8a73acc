"""Workbooks and zip archives as the one table that they hold, so that the rules for CSV apply to them."""

import csv
import io
import zipfile
import zlib
from datetime import timedelta

from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from .cells import on_one_line
from .compressed import zip_members
from .errors import FileError

_WORKBOOK_PARTS = {"[Content_Types].xml", "META-INF/manifest.xml"}  # of .xlsx and of .ods


def unpacked(name: str, data: bytes) -> bytes:
    """The only file in a zip archive, or the only table in a workbook as CSV."""
    try:
        if data.startswith(b"PK"):
            with zipfile.ZipFile(io.BytesIO(data)) as archive:
                members = zip_members(name, archive)
                if _WORKBOOK_PARTS.isdisjoint(archive.namelist()):
                    return archive.read(_only_member(name, members))
                for member in members:  # a member that understates its size fails its checksum here
                    archive.read(member)
        with CalamineWorkbook.from_filelike(io.BytesIO(data)) as workbook:
            return _as_csv(_only_table(name, workbook))
    except (CalamineError, zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise FileError(name, None, f"cannot be read as a workbook or a zip archive: {error}") from None


def _only_member(name: str, members: list[zipfile.ZipInfo]) -> zipfile.ZipInfo:
    if len(members) != 1:
        raise FileError(name, None, f"is a zip archive of {len(members):,} files; unpack it and name them")
    return members[0]


def _only_table(name: str, workbook: CalamineWorkbook) -> CalamineSheet:
    """Hidden sheets are passed over, and so are those with one row or one column, which hold notes."""
    sheets = [
        workbook.get_sheet_by_name(sheet.name, load_merged_cells=False)
        for sheet in workbook.sheets_metadata
        if sheet.typ == SheetTypeEnum.WorkSheet and sheet.visible == SheetVisibleEnum.Visible
    ]
    filled = [sheet for sheet in sheets if sheet.height]
    tables = [sheet for sheet in filled if sheet.height > 1 and sheet.width > 1] or filled
    if not tables:
        raise FileError(name, None, "is empty")
    if len(tables) > 1:
        titles = ", ".join(repr(sheet.name) for sheet in tables[:10])
        raise FileError(name, None, f"has several sheets with a table ({titles}); hide all but one")
    return tables[0]


def _as_csv(sheet: CalamineSheet) -> bytes:
    """Each row of the sheet is one line, so that a message's line number is the row's."""
    text = io.StringIO()
    text.write("\n" * (sheet.start[0] if sheet.start else 0))
    writer = csv.writer(text, lineterminator="\n")
    writer.writerows(map(_as_text, row) for row in sheet.to_python(preserve_errors=True))
    return text.getvalue().encode()


def _as_text(cell: object) -> str:
    if isinstance(cell, float):
        return f"{cell:.15g}"  # the digits that a spreadsheet keeps
    if isinstance(cell, str):
        return on_one_line(cell)
    if isinstance(cell, timedelta):
        return str(cell.total_seconds())
    return str(getattr(cell, "value", cell))  # an error such as #DIV/0! keeps its text
