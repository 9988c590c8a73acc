"""Gzip files, zip archives and workbooks."""

import gzip
import json
import random
import tracemalloc
import zipfile
from datetime import UTC, datetime

import pytest
import xlsxwriter

from ogive.formats.text import source
from ogive.streams.files import parse_bank, read_bank, read_responses, read_table
from tests.platforms import statement

ROWS = [["subject", "item", "score"], ["007", 12, 0.5], [41, "q\n2", True]]
EXPECTED = [("007", "12", 0.5), ("41", "q 2", 1.0)]


def workbook(path, hidden=(), **sheets):
    with xlsxwriter.Workbook(path, {"default_date_format": "dd/mm/yy hh:mm"}) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for number, row in enumerate(rows):
                sheet.write_row(number, 1, row)
            if name in hidden:
                sheet.hide()
    return path


def zipped(path, **members):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return path


def test_a_workbook_is_read_like_csv(tmp_path):
    sheets = {"Notes": [["Spring"], ["term"]], "Old": ROWS, "Marks": [[], ["Marks"], *ROWS], "Empty": []}
    path = workbook(tmp_path / "log.xlsx", hidden=["Old"], **sheets)
    assert read_table(path).select("subject", "item", "score").rows() == EXPECTED
    assert [chunk.rows for chunk in read_responses(path)] == [[4, 5]]


def test_a_workbooks_dates_leave_no_doubt(tmp_path):
    path = workbook(
        tmp_path / "log.xlsx", a=[["subject", "score", "time"], ["a", 1, datetime(2026, 2, 1, 9)]]
    )
    assert read_table(path)["time"].item() == datetime(2026, 2, 1, 9, tzinfo=UTC).timestamp()


def test_a_bank_may_be_a_workbook_but_not_in_a_request(tmp_path):
    path = workbook(tmp_path / "bank.xlsx", a=[["item", "b"], ["q", -1.25]])
    assert read_bank(path).b.tolist() == [-1.25]
    with pytest.raises(ValueError, match="send it as uncompressed CSV"):
        parse_bank(path.read_bytes())


def test_one_of_several_tables_is_never_chosen(tmp_path):
    with pytest.raises(ValueError, match=r"several sheets with a table \('A', 'B'\)"):
        read_table(workbook(tmp_path / "log.xlsx", A=ROWS, B=ROWS))
    with pytest.raises(ValueError, match="zip archive of 2 files"):
        read_table(zipped(tmp_path / "log.zip", a="subject,score\na,1", b="subject,score\nb,1"))


def test_the_only_file_in_a_zip_archive_is_read(tmp_path):
    path = zipped(tmp_path / "log.csv.zip", **{"log.csv": "subject,score\na,1", "__MACOSX/._log.csv": "x"})
    assert read_table(path)["subject"].to_list() == ["a"]


@pytest.mark.parametrize(
    ("start", "filler"),
    [(b'[{"subject": "', b"a"), (b"[", b"{},"), (b"[", b" "), (b"subject,score\n", b"a,1\n")],
)
def test_a_file_that_expands_to_gigabytes_is_refused_in_little_memory(tmp_path, start, filler):
    path = tmp_path / "log.json.gz"
    path.write_bytes(gzip.compress(start) + gzip.compress(filler * (2**22 // len(filler))) * 1000)
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match=r"log\.json\.gz: expands to over 256 times its size"):
            read_table(path)
        assert tracemalloc.get_traced_memory()[1] < 50e6
    finally:
        tracemalloc.stop()


def test_an_ordinary_start_does_not_raise_the_limit(tmp_path):
    start = b'[{"subject": "' + random.Random(0).randbytes(2**20).hex().encode()
    (path := tmp_path / "log.gz").write_bytes(gzip.compress(start, 1) + gzip.compress(b"a" * 2**22) * 50)
    with pytest.raises(ValueError, match="expands to over"):
        read_table(path)


def test_a_repetitive_real_log_is_within_the_limit(tmp_path):
    context = {"extensions": {"urn:about": "the course of the spring term " * 30}}
    text = "".join(
        json.dumps(statement(1, id=f"{n}", timestamp=None, context=context)) + "\n" for n in range(8000)
    )
    (path := tmp_path / "log.jsonl.gz").write_bytes(gzip.compress(text.encode()))
    assert len(text) > max(2**23, 100 * path.stat().st_size)
    assert len(read_table(path)) == 8000


def test_an_archive_that_expands_too_far_is_refused(tmp_path):
    with pytest.raises(ValueError, match="expands to over"):
        read_table(zipped(tmp_path / "log.xlsx", **{"[Content_Types].xml": " " * 2**24}))


def test_one_json_value_is_bounded(tmp_path, monkeypatch):
    monkeypatch.setattr(source, "MAX_VALUE_CHARACTERS", 2**22)
    (path := tmp_path / "log.json").write_text(f'[{{"subject": "{"a" * 2**24}"}}]')
    with pytest.raises(ValueError, match="one JSON value may have"):
        read_table(path)


def test_an_eval_log_that_expands_too_far_is_refused(tmp_path):
    start = b'{"version": 2, "status": "success", "eval": {"task": "'
    (path := tmp_path / "log.json.gz").write_bytes(gzip.compress(start) + gzip.compress(b"a" * 2**22) * 50)
    with pytest.raises(ValueError, match="expands to over"):
        read_table(path)
