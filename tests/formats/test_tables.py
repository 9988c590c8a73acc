import gzip
import json
from datetime import UTC, datetime

import msgspec
import polars as pl
import pytest

from ogive.formats.tables import batches
from ogive.formats.text import json_documents, source
from ogive.schema.events import InvalidResponseError, Response, parse_response
from ogive.streams.files import read_responses, read_table

CLEAN = "subject,item,score,skill\n007,q1,1,add\nAna Lee,0301,0.5,add;carry\nBo,q1,0,\n"
EXPECTED = [
    ("007", "q1", 1.0, ("add",)),
    ("Ana Lee", "0301", 0.5, ("add", "carry")),
    ("Bo", "q1", 0.0, None),
]


@pytest.fixture
def save(tmp_path):
    def save(content, name="log.csv"):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return save


def outcomes(path, overrides=None):
    """By line, the response or the error."""
    found = {}
    for chunk in read_responses(path, overrides):
        for index, row in enumerate(chunk.rows):
            try:
                found[row] = chunk.parse(index)
            except InvalidResponseError as error:
                found[row] = error
    return found


def assert_reads_as_expected(path):
    exact = [
        msgspec.json.decode(line, type=Response) for chunk in read_responses(path) for line in chunk.lines
    ]
    assert [(r.subject, r.item, r.score, r.skill) for r in exact] == EXPECTED
    table = read_table(path).select("subject", "item", "score", "skill")
    assert table.rows() == [(*row[:3], row[3] and list(row[3])) for row in EXPECTED]


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.rstrip(),
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , ").replace(";", " | "),
        CLEAN.replace("\n", ",\n\n,,,\n"),
        "sep=;\n" + CLEAN.replace(";", "|").replace(",", ";").replace("0.5", "0,5"),
        "Score report, spring term,,\n\n# exported today\n" + CLEAN,
        CLEAN.replace("subject,item,score,skill", " User ID ,problem_id,CORRECT,Skills"),
        CLEAN.replace(",1,", ",TRUE,").replace(",0,", ", Incorrect,").replace("0.5", '"0,5"'),
        "".join(",".join(f'"{cell}"' for cell in line.split(",")) + "\n" for line in CLEAN.splitlines()),
        "".join(f"note,{line}\n" for line in CLEAN.splitlines()),
        gzip.compress(CLEAN.encode(), mtime=0),
    ],
    ids=lambda content: repr(content[:30]),
)
def test_untidy_text_reads_like_clean_text(save, content):
    assert_reads_as_expected(save(content))


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("kind", ["parquet", "ndjson", "json"])
def test_other_formats_read_like_csv(save, kind, pack):
    path = save(b"", "log[1]")
    frame = read_table(save(CLEAN)).select("subject", "item", "score", "skill")
    getattr(frame, f"write_{kind}")(path)
    assert_reads_as_expected(save(pack(path.read_bytes()), path.name))


def test_parquet_types_become_fields(tmp_path):
    moment = datetime(2026, 1, 5, 9, 30, tzinfo=UTC)
    columns = {"user_id": [7.0], "item": [12], "correct": [True], "timestamp": [moment], "feedback": [False]}
    pl.DataFrame(columns | {"step": [float("nan")]}).write_parquet(path := tmp_path / "log.parquet")
    assert outcomes(path) == {1: Response("7", 1.0, "12", time=moment.timestamp(), feedback=False)}


def test_fields_are_kept_and_overridden_and_other_columns_dropped(save):
    text = (
        'subject,score,scale,judge,tags,feedback,error,notes\n"a,""judge"":null",1,old,,x|y,hint,FALSE,hi\n'
    )
    (chunk,) = read_responses(save(text), {"scale": "new", "step": 5})
    assert json.loads(chunk.lines[0]) == {
        "subject": 'a,"judge":null',
        **{"score": 1, "scale": "new", "tags": ["x", "y"], "feedback": "hint", "step": 5},
    }
    assert outcomes(save("item,score\nq,1"), {"subject": "m"}) == {2: Response("m", 1.0, "q")}
    with pytest.raises(ValueError, match="`scael` is not a field"):
        outcomes(save(CLEAN), {"scael": "x"})


BAD_ROWS = [
    ("b,q,lots,,,", "`score` is 'lots'"),
    ("b,q,NaN,,,", "`score` is 'NaN'"),
    ("b,q,,,,", "`score` is required"),
    ("b,q,2,,,", "`score` 2 is outside"),
    ("b,q,-1,,,", "`score` -1 is outside"),
    ("b,q,0,0,,", "`max_score` must be above"),
    ("b,q,0,1e12,,", "`max_score` is not valid"),
    ('b,q,1,"1,200",,', "`max_score` is '1,200' (thousands or decimals?)"),
    ("b,q,1,,soon,", "`time` is 'soon'"),
    ("b,q,1,,1700000000000,", "not milliseconds"),
    ("b,q,1,,,a;b;c;d;e;f;g;h;i", "`skill` is not valid"),
    (f"b,q,1,,,a;{'x' * 257}", "`skill` is not valid"),
    (f"b,{'x' * 257},1,,,", "`item` is not valid"),
    (",q,1,,,", "`subject` is required"),
    ("b,q,0,5,,,extra", "7 cells where the header has 6"),
    ("b,q,1", "3 cells where the header has 6"),
    ("Total,,1,,,", "totals"),
]


@pytest.mark.parametrize(("row", "message"), BAD_ROWS, ids=[message for _, message in BAD_ROWS])
def test_a_bad_row_is_rejected_alone_and_stops_a_table(save, row, message):
    good = "a,q,0.5,3,1700000000,add\n" * 2
    path = save(f"subject,item,score,max_score,time,skill\n{good}\n{row}\n{good}")
    rejected = {line: str(found) for line, found in outcomes(path).items() if not isinstance(found, Response)}
    assert list(rejected) == [5]
    assert message in rejected[5]
    (chunk,) = read_responses(path)
    assert chunk.rows == [2, 3, 5, 6, 7]
    with pytest.raises(InvalidResponseError):
        parse_response(chunk.lines[2])
    with pytest.raises(ValueError) as raised:
        read_table(path)
    assert str(raised.value) == f"{path}:5: {rejected[5]}"


def test_a_point_in_a_count_is_not_guessed_where_commas_are_decimal(save):
    found = outcomes(save("subject;score;step\na;0,125;1.200\na;1;1.200,5\n"))
    assert "thousands or decimals" in str(found[2])
    assert found[3].step == 1200.5


def test_a_point_in_a_score_is_not_guessed_once_a_decimal_comma_is_seen(save):
    assert outcomes(save("subject;score;max_score\na;1.250;2.000\n"))[2] == Response("a", 1.25, max_score=2)
    found = outcomes(save("subject;score;max_score\na;1,5;2.000\n"))
    assert "`max_score` is '2.000 (thousands or decimals?)'" in str(found[2])


def test_digits_of_full_width_are_numbers_and_superscripts_are_not(save):
    found = outcomes(save("subject,score,max_score\na,\uff11\uff0e\uff15,3\na,1,2\u00b2\n"))
    assert found[2].score == 1.5
    assert found[3].field == "max_score"


@pytest.mark.parametrize("block", [1, 40, 10_000])
@pytest.mark.parametrize("layout", ["array", "indented array", "indented objects", "array on each line"])
def test_json_in_any_layout_reads_like_json_lines(save, monkeypatch, layout, block):
    monkeypatch.setattr(json_documents, "BLOCK_CHARACTERS", block)
    monkeypatch.setattr(batches, "BLOCK_CHARACTERS", block)
    names = ("subject", "item", "score", "skill")
    records = [dict(zip(names, row, strict=True)) for row in EXPECTED]
    text = {
        "array": json.dumps(records),
        "indented array": json.dumps(records, indent=2),
        "indented objects": "\n".join(json.dumps(record, indent=2) for record in records),
        "array on each line": f"{json.dumps(records[:2])}\n{json.dumps(records[2:])}",
    }[layout]
    path = save(text, "log.JSON")
    assert read_table(path).equals(read_table(save(CLEAN)))
    assert list(outcomes(path)) == [1, 2, 3]


def test_each_json_record_is_read_by_its_own_keys(save):
    records = [
        {"subject": "a"},
        {"userId": "b"},
        {"userId": "c", "user_id": "d"},
        {"user": "x", "user_id": "e"},
    ]
    found = outcomes(save("\n".join(json.dumps(record | {"correct": 1}) for record in records)))
    assert [found[line].subject for line in (1, 2, 4)] == ["a", "b", "e"]
    assert "'userId' and 'user_id' are both `subject`" in str(found[3])


def test_json_lines_are_rejected_one_by_one(save):
    lines = [
        '{"subject": 7, "score": true}',
        "",
        "oops",
        '{"subject": {"id": 1}, "score": 1}',
        '{"score": 1}',
    ]
    found = outcomes(save("\n".join([*lines, '{"subject": "a", "error": {"code": 500}}']), "log.jsonl"))
    assert found[1] == Response("7", 1.0)
    assert [found[line].cause for line in (3, 4, 5)] == ["not_json", "invalid_field", "missing_field"]
    assert found[6] == Response("a", error='{"code":500}')
    assert outcomes(save("oops\n", "log.jsonl"))[1].cause == "not_json"


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("block", [1, 17, 200])
def test_line_numbers_hold_across_blocks_and_quoted_line_breaks(save, monkeypatch, block, ending):
    monkeypatch.setattr(source, "BLOCK_CHARACTERS", block)
    names = [f"two{ending}lines {n}" if n % 7 == 0 else f"s{n}" for n in range(70)]
    text, expected = f"subject,score{ending}", {}
    for name in names:
        expected[text.count(ending) + 1] = name
        text += (f'"{name}"' if ending in name else name) + f",1{ending}"
    assert {line: found.subject for line, found in outcomes(save(text)).items()} == expected


def test_a_long_file_comes_in_bounded_chunks_with_rising_progress(save, monkeypatch):
    monkeypatch.setattr(source, "BLOCK_CHARACTERS", 20_000)
    chunks = list(read_responses(save("subject,score\n" + "someone,1\n" * 10_000)))
    assert sum(len(chunk.lines) for chunk in chunks) == 10_000
    assert max(len(chunk.lines) for chunk in chunks) < 2100
    assert 0 < chunks[0].progress < chunks[1].progress < chunks[-1].progress == 1


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", ": is empty"),
        ("subjcet,item,score\na,q,1", ":1: has no `subject` column .* is 'subjcet' meant"),
        ("subject,itme,score\na,q,1", ":1: has no `item` column .* is 'itme' meant"),
        ("subject,item\na,q", ":1: has no `score` column"),
        ("subject,score,Score\na,1,0", ":1: the columns 'score' and 'Score' are both"),
        (b"subject,score\na,1\nZo\xeb,1", ":3: is not UTF-8"),
        ('subject,score\na,1\n"b,1\nc,1\n', ":3: a quote opens"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-12], ": the gzip data is damaged"),
        (b"PAR1\x15 cut short", ": cannot be read as Parquet"),
        (b"PK\x03\x04", ": cannot be read as a workbook"),
        ('[{"subject": "a", "score": 1}, {"subj', ": the JSON is damaged or cut short .* in record 2"),
    ],
)
def test_an_unreadable_file_names_the_cause_and_the_place(save, content, message):
    for read in (outcomes, read_table):
        with pytest.raises(ValueError, match=f"log.csv{message}"):
            read(save(content))


def test_a_missing_file_and_an_endless_line_are_refused(save, tmp_path):
    with pytest.raises(ValueError, match=r"absent\.csv: cannot be read"):
        outcomes(tmp_path / "absent.csv")
    with pytest.raises(ValueError, match=":2: a line may have"):
        outcomes(save("subject,score\n" + "x" * (source.MAX_LINE_CHARACTERS + 1)))


def timed(*times):
    return "subject,score,time\n" + "".join(f'a,1,"{time}"\n' for time in times)


@pytest.mark.parametrize(
    "time",
    [
        *("2026-01-25T21:30:00Z", "2026-01-26T03:00:00+05:30", "2026-01-25 21:30:00.000", "1769376600"),
        *("2026-01-25T21:30", "20260125T213000Z", "2026/01/25 21:30", "2026-01-25 21:30:00 UTC"),
        *(
            "25/01/2026 21:30",
            "1/25/2026 9:30 PM",
            "1/25/26 21:30",
            "25.01.2026, 21:30:00",
            "25-Jan-26 21:30",
        ),
        *("25 January 2026 21:30", "Jan 25, 2026 9:30:00 pm", "2026-01-25 16:30:00 -0500", "1769376600,0"),
        *("2026/01/25 10:30:00 PM GMT+1", "2026/01/26 3:00:00 a. m. GMT+5:30", "2026/01/25 4:30:00 PM EST"),
        *("2026/01/25 11:30:00 AM GMT-10", "25.01.2026 22:30 CET"),
    ],
)
def test_times_as_spreadsheets_write_them(save, time):
    assert outcomes(save(timed(time)))[2].time == datetime(2026, 1, 25, 21, 30, tzinfo=UTC).timestamp()


@pytest.mark.parametrize(("last", "month"), [("13/02/2026", 2), ("02/13/2026", 1)])
def test_any_date_in_the_file_settles_day_or_month_first(save, monkeypatch, last, month):
    monkeypatch.setattr(source, "BLOCK_CHARACTERS", 100)
    found = outcomes(save(timed(*["01/02/2026"] * 60, last)))
    assert datetime.fromtimestamp(found[2].time, UTC).month == month


@pytest.mark.parametrize(
    ("times", "message"),
    [
        (["01/01/2026", "01/02/2026"], ":3: '01/02/2026' could be day first or month first"),
        (["13/01/2026", "01/13/2026"], ":3: .* on line 2 put day and month in different orders"),
        (["46047.5", "46048"], ":2: '46047.5' could be a spreadsheet's count of days"),
    ],
)
def test_a_time_with_two_readings_is_never_guessed(save, times, message):
    with pytest.raises(ValueError, match=message):
        outcomes(save(timed(*times)))


def test_seconds_from_the_start_of_a_log_are_not_taken_for_days(save):
    assert read_table(save(timed(46047, 53)))["time"].to_list() == [46047, 53]


def test_files_with_different_columns_make_one_table(save):
    table = read_table([save(CLEAN), save("subject,error,scale,skill\nCy,timeout,code,loops", "more.csv")])
    assert table.columns == ["subject", "item", "score", "min_score", "max_score", "scale", "skill", "error"]
    assert table.row(0) == ("007", "q1", 1, 0, 1, "default", ["add"], None)
    assert table.row(3) == ("Cy", None, None, 0, 1, "code", ["loops"], "timeout")


@pytest.mark.parametrize("further", ["few", ["Format (v2)"]], ids=["few", "named"])
def test_further_columns_are_kept_as_text_beside_the_fields(tmp_path, further):
    table = pl.DataFrame({"user": "s", "score": [1, 0], "tutor": "t", "Format (v2)": ["007", "x" * 100_000]})
    for write in table.write_csv, table.write_ndjson, table.write_parquet:
        write(path := tmp_path / "responses")
        found = read_table(path, further=further)
        assert found.select("tutor", "Format (v2)").equals(table.select("tutor", "Format (v2)"))
        assert "Format (v2)" not in read_table(path)
