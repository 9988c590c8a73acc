"""The quiz results of Moodle, Canvas and Google Forms, laid out as their sources write them."""

import csv
import zipfile
from datetime import UTC, datetime

import pandas as pd
import pytest
import xlsxwriter
from typer.testing import CliRunner

from ogive.cli.main import app
from ogive.formats.tables.screening import read_screened
from ogive.streams.files import read_responses, read_table


def grid(text):
    return [
        [cell.strip().replace("\\n", "\n") for cell in line.split("|")] for line in text.strip().splitlines()
    ]


def at(minute):
    return datetime(2026, 2, 12, 13, minute, tzinfo=UTC).timestamp()


DAY = "12 February 2026 "
MOODLE = grid(f"""
Last name|First name|Email address|Status|Started|Completed|Duration|Grade/3.00|Feedback|Q. 1 /1.00|Q. 2 /2.00
Lee|Ana|ana@x.org|Finished|{DAY} 1:20 PM|{DAY} 1:30 PM|10 mins|3.00|Good|1.00|2.00
Lee|Ana|ana@x.org|Finished|{DAY} 1:00 PM|{DAY} 1:10 PM|10 mins|0.25||-0.25|0.50
Lee|Ana|lee@x.org|Finished|{DAY} 1:00 PM|{DAY} 1:15 PM|15 mins|Not yet graded||1.00|Requires grading
Student|Test|test@x.org|In progress|{DAY} 1:40 PM|-|-|-||-|1.00
Wu|Bo|bo@x.org|-|-|-|-|-||-|-
Group average|||||||1.63||0.58|1.25
Overall average|||||||1.63||0.58|1.25
""")
CANVAS = grid("""
name|id|sis_id|section|section_id|submitted|attempt|71: Is it\\nso?|1.0|72: Read this||73: Which?|1.0|\
n correct|score
Ana Lee|501|S1|Bio|9|2026-02-12 13:30:00 UTC|2|True|1.0|||time|1.5|2|2.5
Ana Lee|502|S2|Bio|9|2026-02-12 13:15:00 UTC|1||0.0|||||0|0.0
Ana Lee|501|S1|Bio|9|2026-02-12 13:10:00 UTC|1|False|0.0|||model|0.5|0|0.5
""")
FORMS = grid("""
Timestamp|Username|Total score|Name|Name [Score]|Name [Feedback]|Pick|Pick [Score]|Pick [Feedback]|\
Pick|Pick [Score]|Pick [Feedback]
2026/02/12 2:10:00 PM GMT+1|ana@x.org|1.00 / 3|Ana|-- / 0||False|1.00 / 1||1|0.00 / 2|No
2026/02/12 7:15:00 AM CST|lee@x.org|0.00 / 3|Ana|-- / 0||True|0.00 / 1||2|-- / 2|
""")
FIELDS = ("subject", "item", "score", "max_score", "time", "choice")
EXPECTED = {
    "Moodle": [
        ("ana@x.org", "Q. 1 /1.00", 0, 1, at(10), None),
        ("ana@x.org", "Q. 2 /2.00", 0.5, 2, at(10), None),
        ("lee@x.org", "Q. 1 /1.00", 1, 1, at(15), None),
        ("ana@x.org", "Q. 1 /1.00", 1, 1, at(30), None),
        ("ana@x.org", "Q. 2 /2.00", 2, 2, at(30), None),
        ("test@x.org", "Q. 2 /2.00", 1, 2, at(40), None),
    ],
    "Canvas": [
        ("501", "71: Is it so?", 0, 1, at(10), "False"),
        ("501", "73: Which?", 0.5, 1, at(10), "model"),
        ("502", "71: Is it so?", 0, 1, at(15), None),
        ("501", "71: Is it so?", 1, 1, at(30), "True"),
        ("501", "73: Which?", 1, 1, at(30), "time"),
    ],
    "Forms": [
        ("ana@x.org", "Pick", 1, 1, at(10), "False"),
        ("ana@x.org", "Pick (2)", 0, 2, at(10), "1"),
        ("lee@x.org", "Pick", 0, 1, at(15), "True"),
    ],
}
TABLES = {"Moodle": MOODLE, "Canvas": CANVAS, "Forms": FORMS}


def number_or_text(cell):
    try:
        return float(cell)
    except ValueError:
        return cell


@pytest.fixture
def save(tmp_path):
    def save(rows, form="csv"):
        path = tmp_path / "quiz.csv"
        with path.open("w", newline="", encoding="utf-8-sig") as file:
            csv.writer(file, delimiter=";" if form == "semicolons" else ",").writerows(rows)
        if form == "zip":
            with zipfile.ZipFile(path.with_suffix(".zip"), "w") as archive:
                archive.write(path, path.name)
            return path.with_suffix(".zip")
        if form == "xlsx":
            with xlsxwriter.Workbook(path.with_suffix(".xlsx")) as book:
                sheet = book.add_worksheet()
                for number, row in enumerate(rows):
                    sheet.write_row(number, 0, map(number_or_text, row))
            return path.with_suffix(".xlsx")
        return pd.read_csv(path, dtype=str) if form == "pandas" else path

    return save


def responses(path):
    return [chunk.parse(index) for chunk in read_responses(path) for index in range(len(chunk.lines))]


def found(path, *names):
    return [tuple(getattr(response, name) for name in names) for response in responses(path)]


def without(rows, *headings):
    return [[cell for cell, name in zip(row, rows[0], strict=True) if name not in headings] for row in rows]


@pytest.mark.parametrize("form", ["csv", "semicolons", "zip", "xlsx", "pandas"])
@pytest.mark.parametrize("tool", TABLES)
def test_a_quiz_gives_the_points_for_its_questions_in_order_of_time(save, tool, form):
    path = save(TABLES[tool], form)
    assert found(path, *FIELDS) == EXPECTED[tool]
    assert read_table(path).select(FIELDS[:5]).rows() == [row[:5] for row in EXPECTED[tool]]


@pytest.mark.parametrize("tool", TABLES)
def test_an_answer_keeps_its_id_in_a_later_download(save, tool):
    header, first, *others = TABLES[tool]
    earlier = found(save([header, *others]), "id")
    later = found(save([header, first, *others], "xlsx"), "id")
    assert set(earlier) < set(later)
    assert len(set(later)) == len(later)


def test_a_regraded_answer_keeps_its_id(save):
    regraded = [*MOODLE[1][:7], "2.00", "", "0.00", "2.00"]
    assert found(save(MOODLE[:2]), "id") == found(save([MOODLE[0], regraded]), "id")


def test_what_is_left_out_is_counted(save, caplog):
    responses(save(MOODLE))
    assert caplog.messages[-1].endswith("skipped 6 (answers with no score: 4; rows of averages: 2)")


@pytest.mark.parametrize(
    ("day", "time"),
    [
        ("12. Februar 2026", at(10)),
        ("12 de febrero de 2026 ", at(10)),
        ("jeudi 12 févr. 2026,", at(10)),
        ("quinta-feira, 12 fev. 2026,", at(10)),
        ("Thursday, 12 February 2026,", at(10)),
        ("Thursday, February 12, 2026,", at(10)),
        ("2026年 02月 12日", at(10)),
        ("12 lutego 2026", None),
    ],
)
def test_moodle_in_another_language(save, caplog, day, time):
    rows = grid(f"""
    Nachname|Vorname|Status|Begonnen am|Beendet|Zeit|Bewertung/3,00|F 1 /1,000|F 2 /2,000
    Lee|Ana|Beendet|{day} 13:00|{day} 13:10|10 Minuten|1,50|1,000|0,500
    Lee|Bo|Beendet|{day} 13:00|{day} 13:10|10 Minuten|0,00|0,000|-
    Gesamtdurchschnitt||||||0,75|0,500|0,250
    """)
    assert found(save(rows), "subject", "score", "max_score", "time") == [
        ("Lee Ana", 1, 1, time),
        ("Lee Ana", 0.5, 2, time),
        ("Lee Bo", 0, 1, time),
    ]
    assert ("dates could not be read" in caplog.text) == (time is None)


def test_moodles_columns_may_run_from_right_to_left(save):
    mirrored = found(save([row[::-1] for row in MOODLE]), *FIELDS, "id")
    assert set(mirrored) == set(found(save(MOODLE), *FIELDS, "id"))


@pytest.mark.parametrize("heading", ["", "Unnamed: 0"])
@pytest.mark.parametrize("tool", TABLES)
def test_row_names_of_pandas_or_r_change_nothing(save, tool, heading):
    header, *rows = TABLES[tool]
    numbered = [[heading, *header], *([number, *row] for number, row in enumerate(rows))]
    assert found(save(numbered), *FIELDS) == EXPECTED[tool]


@pytest.mark.parametrize(
    ("asked", "expected"),
    [
        ({"Nombre y apellidos": ["Ana", "Bo"]}, ["Ana", "Bo"]),
        ({"Name": ["Ana", "Bo"], "Teacher's email": ["t@x.org"] * 2}, ["Ana", "Bo"]),
        ({"Name": ["Ana", "Bo"], "Roll number": ["1", "1"]}, ["Ana (1)", "Bo (1)"]),
        ({"Name": ["Ana", "Ana Lee"], "Student number": ["71", "71"]}, ["71", "71"]),
    ],
)
def test_what_a_form_asks_about_the_student(save, asked, expected):
    columns = {"Timestamp": ["2026-02-12 13:10"] * 2, **asked, "Pick [Score]": ["1 / 1"] * 2}
    assert read_table(save([columns, *zip(*columns.values(), strict=True)]))["subject"].to_list() == expected


def test_a_form_without_addresses_takes_the_name_that_it_asked_for(save):
    assert found(save(without(FORMS, "Username")), "subject") == [("Ana",), ("Ana",), ("Ana (2)",)]


def test_each_anonymous_attempt_is_a_subject(save, caplog):
    assert read_table(save(without(CANVAS, "name", "id", "sis_id")))["subject"].n_unique() == 3
    assert "each attempt is a subject" in caplog.text


@pytest.mark.parametrize(
    ("tool", "headings"),
    [
        ("Moodle", ["Last name", "First name"]),
        ("Canvas", ["name", "sis_id"]),
        ("Forms", ["Pick", "Pick [Feedback]"]),
    ],
)
def test_names_and_answers_may_have_been_deleted(save, tool, headings):
    assert found(save(without(TABLES[tool], *headings)), *FIELDS[:5]) == [row[:5] for row in EXPECTED[tool]]


def test_google_forms_in_another_language(save):
    header = [name.replace("[Score]", "[Puntos]").replace("Timestamp", "Marca") for name in FORMS[0]]
    assert found(save([header, *FORMS[1:]]), *FIELDS) == EXPECTED["Forms"]


def test_a_long_table_is_no_quiz_whatever_else_it_has(save):
    rows = grid("subject|item|score|judge [score]|7: x|3\na|q|1|3|4|5")
    assert found(save(rows), "subject", "item", "score") == [("a", "q", 1)]


def replaced(rows, old, new):
    return [[cell.replace(old, new) for cell in row] for row in rows]


NEXT_DAY = replaced(MOODLE, "12 February", "13 February")
OTHER_CLASS = replaced(MOODLE, "@x.org", "@y.org")


@pytest.mark.parametrize(
    ("rows", "name", "suffix"),
    [
        pytest.param([*MOODLE, *NEXT_DAY[1:3]], "later", "", id="a later download"),
        pytest.param(OTHER_CLASS, "BIO-Cells-grades (1)", "", id="another class"),
        pytest.param(NEXT_DAY, "week 2", " (week 2)", id="the same students again"),
        pytest.param(OTHER_CLASS, "BIO-Genes-grades", " (BIO-Genes)", id="another title"),
        pytest.param(without(OTHER_CLASS, "Q. 2 /2.00"), "short", " (short)", id="other questions"),
    ],
)
def test_the_questions_of_two_moodle_quizzes_stay_apart(save, tmp_path, rows, name, suffix):
    first = save(MOODLE).rename(tmp_path / "BIO-Cells-grades.csv")
    second = save(rows).rename(tmp_path / f"{name}.csv")
    expected = {"Q. 1 /1.00", "Q. 2 /2.00"} | {item + suffix for item in rows[0][9:]}
    assert set(read_table([first, second])["item"]) == expected


def test_replay_keeps_two_moodle_quizzes_apart(save, tmp_path):
    files = [str(save(MOODLE, "xlsx")), str(save(NEXT_DAY))]
    assert CliRunner().invoke(app, ["replay", *files, "--out", str(tmp_path / "out")]).exit_code == 0
    assert pd.read_csv(tmp_path / "out/items.csv")["item"].nunique() == 4


def test_a_moodle_report_that_is_sent_without_a_scale_gets_a_warning(save, caplog):
    list(read_responses(save(MOODLE), {"scale": "cells"}))
    assert "a scale of its own" not in caplog.text
    list(read_responses(save(MOODLE)))
    assert "a scale of its own" in caplog.text


def test_a_section_is_a_group(save):
    assert set(found(save(CANVAS), "group")) == {("Bio",)}


def test_canvas_new_quizzes(save):
    rows = grid("""
    Name|ID|SectionNames|Submitted|ItemID|ItemType|Why?|EarnedPoints|Status|ItemID|ItemType|How?|EarnedPoints|Status
    Ana|7|Bio|2026-02-12 13:10:00 UTC|1|choice|A|2.0|Graded|2|choice|B|0.0|Graded
    """)
    assert found(save(rows), *FIELDS) == [("7", "Why?", 2, 2, at(10), "A"), ("7", "How?", 0, 1, at(10), "B")]


def test_names_too_long_for_the_quick_check_lose_no_response(save):
    rows = [[f"{cell} {'学' * 200}" if cell.startswith("7") else cell for cell in CANVAS[0]], *CANVAS[1:]]
    assert [each for part in read_screened(save(rows)) for each in part.responses] == responses(save(rows))


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([MOODLE[0], [*MOODLE[1][:-1], "1.5 pts"]], ":2: '1.5 pts' under 'Q. 2 /2.00' is not a number"),
        ([MOODLE[0], MOODLE[-1]], "has no responses"),
        ([[*MOODLE[0][:-2], "Response 1", "Response 2"], MOODLE[1]], "download the Grades report"),
        (grid("Timestamp|Email Address|Score|Pick|Sum\n2026-02-12|a@x|1 / 2|1|4"), "Download responses"),
    ],
    ids=["cell", "empty", "Moodle's responses", "a form's sheet"],
)
def test_a_download_without_usable_points_says_what_to_do(save, rows, message):
    with pytest.raises(ValueError, match=message):
        read_table(save(rows))


def test_replay_takes_a_quiz(save, tmp_path):
    result = CliRunner().invoke(app, ["replay", str(save(MOODLE, "xlsx")), "--out", str(tmp_path / "out")])
    assert result.exit_code == 0, result.output
    assert len((tmp_path / "out/predictions.csv").read_text().splitlines()) == 1 + len(EXPECTED["Moodle"])
