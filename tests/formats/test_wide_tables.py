"""Tables with a column for each item, and names that are nearly equal."""

import csv

import numpy as np
import pytest

from ogive.streams.files import read_responses, read_table

SCORES = np.random.default_rng(3).integers(0, 2, (12, 6))
TOTALS = SCORES.sum(axis=1)
NAMES = [f"Pupil {letter}" for letter in "ABCDEFGHIJKL"]
ITEMS = {f"q{at}": column for at, column in enumerate(SCORES.T)}
EXPECTED = [(name, item, column[row]) for row, name in enumerate(NAMES) for item, column in ITEMS.items()]


@pytest.fixture
def save(tmp_path):
    def save(content, below=(), name="log.csv"):
        with (path := tmp_path / name).open("w", newline="", encoding="utf-8") as file:
            if isinstance(content, str):
                file.write(content)
            else:
                csv.writer(file).writerows([list(content), *zip(*content.values(), strict=True), *below])
        return path

    return save


def scores(path):
    return read_table(path).select("subject", "item", "score").rows()


def subjects(path):
    return read_table(path)["subject"].unique(maintain_order=True).to_list()


BESIDE_THE_ITEMS = {
    "Total score": TOTALS,
    "Total /6": TOTALS,
    "Score": TOTALS,
    "Punkte": TOTALS,
    "Prozent": (100 * TOTALS / 6).round(),
    "Schnitt": (TOTALS / 6).round(2),
    "Rank": TOTALS.argsort().argsort() + 1,
    "Passed": np.where(TOTALS > 2, "yes", "no"),
    "Age (years)": 9 + np.arange(12) % 3,
    "Alter": 14 + np.arange(12) % 4,
    "Edad": 18 + np.arange(12) ** 2 // 2,
    "Age on 1 May": 14 + np.arange(12) % 2,
    "Female": np.arange(12) % 2,
    "Sex": 1 + np.arange(12) % 2,
    "Matrikel": 20_260_000 + 7 * np.arange(12),
    "Rij": 1 + np.arange(12),
}


@pytest.mark.parametrize("heading", BESIDE_THE_ITEMS)
def test_a_total_or_an_age_is_no_item(save, caplog, heading):
    other = {heading: BESIDE_THE_ITEMS[heading]}
    assert scores(save({"name": NAMES} | ITEMS | other)) == EXPECTED
    assert scores(save({"student": NAMES} | other | ITEMS)) == EXPECTED
    assert [repr(heading) in message for message in caplog.messages] == [True, True]


def test_the_totals_of_parts_are_no_items(save):
    first, second = dict(list(ITEMS.items())[:3]), dict(list(ITEMS.items())[3:])
    parts = first | {"Teil 1": sum(first.values())} | second | {"Teil 2": sum(second.values())}
    assert (
        scores(save({"name": NAMES, "Alter": BESIDE_THE_ITEMS["Alter"]} | parts | {"Alles": TOTALS}))
        == EXPECTED
    )


@pytest.mark.parametrize(
    ("heading", "lowest", "maximum"),
    [("Essay", 2, 10), ("Q7", 8, 10), ("Essay /12", 8, 12), ("Age of the Earth", 0, 10), ("Score 2", 0, 10)],
)
def test_an_item_with_more_points_than_the_others_stays(save, caplog, heading, lowest, maximum):
    table = read_table(save({"name": NAMES} | ITEMS | {heading: [lowest, 10, 9] * 4}))
    assert table.filter(item=heading)["max_score"].to_list() == [maximum] * 12
    assert "left out" not in caplog.text


def test_an_item_that_is_not_numbered_like_the_others_is_named(save, caplog):
    read_table(save({"name": NAMES} | ITEMS))
    read_table(save("model,law,maths,spelling\na,40,30,85\nb,70,55,99"))
    assert caplog.messages == []
    read_table(save({"name": NAMES, "Boarder": [0, 1] * 6} | ITEMS))
    assert "not numbered like the others: 'Boarder'" in caplog.text


def test_the_scores_of_subscales_are_no_items(save):
    parts = {"Algebra": SCORES[:, ::2].sum(axis=1), "Part 2": SCORES[:, 1::2].sum(axis=1)}
    assert scores(save({"name": NAMES} | ITEMS | parts | {"Alles": TOTALS})) == EXPECTED
    assert scores(save({"name": NAMES} | parts | ITEMS)) == EXPECTED


@pytest.mark.parametrize("heading", ["No.", "#", "", "Unnamed: 0"])
def test_a_number_in_the_class_list_gives_way_to_the_name(save, heading):
    numbers = {heading: range(1, 13)}
    assert scores(save(numbers | {"Kid": NAMES} | ITEMS)) == EXPECTED
    assert scores(save(numbers | {"Class": ["7B"] * 12, "Name": NAMES} | ITEMS)) == EXPECTED
    assert subjects(save(numbers | ITEMS)) == [str(number) for number in range(1, 13)]


def test_an_average_at_the_top_is_no_student(save):
    columns = {item: [column.mean().round(2), *column] for item, column in ITEMS.items()}
    assert scores(save({"name": ["Everyone", *NAMES]} | columns)) == EXPECTED


def test_an_absent_student_has_no_scores(save):
    assert scores(save({"name": NAMES} | ITEMS, [["Zed", *["Absent"] * 5, "EX"]])) == EXPECTED


def test_an_easy_task_among_percentages_stays(save):
    assert len(read_table(save("model,law,maths,spelling\na,40,30,85\nb,70,55,99"))) == 6


def test_moodles_gradebook(save):
    columns = {"First name": ["Ana"] * 2, "Last name": ["Lee"] * 2, "ID number": [7, ""]}
    columns |= {"Email address": ["a@x", "b@x"], "Quiz: Sums (Real)": [8.5, 2], "Quiz: Sets (Real)": ["-", 4]}
    columns |= {"Course total (Real)": [8.5, 6], "Last downloaded from this course": [1770000000] * 2}
    table = read_table(save(columns))
    assert table.select("subject", "score").rows() == [("a@x", 8.5), ("b@x", 2), ("b@x", 4)]


def test_a_score_that_counts_the_right_answers_is_a_total_in_the_smallest_class(save):
    assert len(scores(save("name,q1,q2,Score\nAna,1,1,2\nBo,0,1,1"))) == 4


@pytest.mark.parametrize("heading", ["^a.*$", "*"])
def test_a_heading_is_never_taken_for_a_pattern(save, heading):
    assert subjects(save(f"{heading},q1,q2\nAna,1,0\nBo,0,1")) == ["Ana", "Bo"]


def test_items_are_never_taken_for_totals_by_chance(save):
    random = np.random.default_rng(4)
    for top in [1, 2, 4] * 8:
        columns = {f"q{at}": random.integers(0, top + 1, 10) for at in range(5)}
        assert len(read_table(save({"name": NAMES[:10]} | columns))) == 50


@pytest.mark.parametrize(
    "below",
    [
        [["Class average", *SCORES.mean(axis=0).round(1)]],
        [["Total", *SCORES.sum(axis=0)]],
        [["% correct", *(f"{mean:.0%}" for mean in SCORES.mean(axis=0))]],
        [["", *SCORES.mean(axis=0).round(2)]],
        [["Medel", *SCORES.mean(axis=0).round(1)]],
        [["Facility", *(100 * SCORES.mean(axis=0)).round()]],
        [["Summa", *SCORES.sum(axis=0)], ["Medel", *SCORES.mean(axis=0).round(3)]],
    ],
    ids=lambda rows: rows[0][0],
)
def test_an_average_is_no_student(save, caplog, below):
    assert scores(save({"name": NAMES} | ITEMS, below)) == EXPECTED
    assert "rows left out as totals, averages or maxima: line 14" in caplog.text


def test_a_row_may_state_the_maxima(save):
    table = read_table(save("name,q1,q2\nPoints possible,5,200\nMax,3,150\n"))
    assert table.select("subject", "score", "max_score").rows() == [("Max", 3, 5), ("Max", 150, 200)]


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        ({"Student": ["Ana", "Bo", "Ana"]}, ["Ana", "Bo", "Ana (2)"]),
        ({"Name": ["Ana", "Bo", "Ana"], "ID": [1, 2, 3]}, ["Ana (1)", "Bo", "Ana (3)"]),
        ({"Name": ["Ana", "Bo", "Ana"], "Attempt": [1, 1, 2]}, ["Ana", "Bo"]),
        ({"Name": ["Ana", "Bo", "Ana"], "Date": ["2026-01-13", "2026-01-13", "2026-02-13"]}, ["Ana", "Bo"]),
        ({"First name": ["Ana", "Bo", "Ana"], "Last name": [*"XXY"]}, ["Ana X", "Bo X", "Ana Y"]),
        ({"Surname": [*"XXX"], "Courriel": ["a@x", "b@x", "c@x"]}, ["a@x", "b@x", "c@x"]),
        ({"Class": [7, 7, 8], "Name": ["Ana", "Bo", "Cy"]}, ["Ana", "Bo", "Cy"]),
    ],
    ids=["alone", "id", "attempt", "date", "parts", "address", "class"],
)
def test_two_students_may_share_a_name(save, caplog, labels, expected):
    assert subjects(save(labels | {"q1": [1, 0, 1], "q2": [0, 0, 1]})) == expected
    assert ("'Ana' and 'Ana (2)'" in caplog.text) == ("Ana (2)" in expected)


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_a_quoted_heading_may_hold_line_breaks(save, ending):
    heading = "q2" + f"{ending}and" * 40
    assert (
        scores(save(f'Spring, 2026{ending}subject,q1,"{heading}",q3{ending}a,1,0,1'))[1][1]
        == "q2" + " and" * 40
    )
    (chunk,) = read_responses(save(f'subject,"a{ending}remark",score{ending}a,,1'))
    assert chunk.rows == [3]


def test_a_row_that_holds_the_name_of_a_field_is_not_the_header(save):
    assert subjects(save("name,role,q1,q2\nAna,tutor,1,0\nBo,student,0,1")) == ["Ana", "Bo"]


def test_a_long_table_with_other_numbers_stays_long(save):
    columns = {"model": ["m"] * 12, "score": TOTALS / 6} | ITEMS
    assert read_table(save(columns))["score"].to_list() == list(TOTALS / 6)
    columns = {"user": NAMES, "score": SCORES[:, 0], "tokens": TOTALS, "latency": TOTALS**2}
    assert read_table(save(columns))["score"].to_list() == list(SCORES[:, 0])


@pytest.mark.parametrize(
    ("column", "first", "second"),
    [
        ("subject", "Ana Lee", "ana lee"),
        ("subject", "Ana  Lee", "Ana\xa0Lee"),
        ("subject", "Zoe\u0308", "Zo\xeb"),
        ("subject", "Jose", "Jos\xe9"),
        ("item", "Q 1", "q1"),
        ("skill", "Add", "add"),
    ],
)
def test_names_that_are_nearly_equal_are_kept_apart_and_both_named(save, caplog, column, first, second):
    rows = {"subject": ["a", "b"], "item": ["q", "r"], "score": [1, 0]} | {column: [first, second]}
    assert read_table(save(rows))[column].n_unique() == 2
    list(read_responses(save(rows)))
    assert len(caplog.messages) == 2
    assert all(
        f"`{column}`" in text and repr(first) in text and repr(second) in text for text in caplog.messages
    )


def test_names_are_compared_across_files(save, caplog):
    read_table([save("subject,score\nAna,1\nAnna,1", name="a.csv"), save("subject,score\nANA,1")])
    assert caplog.messages[0].endswith("kept apart: 'ANA' and 'Ana'")


@pytest.mark.parametrize(
    "text",
    [
        "subject,item1,item2\n1,1,\n2,0,3\n",
        '"","item1","item2"\n"1",1,NA\n"2",0,3\n',
        "item1,item2\nTRUE,\nFALSE,3\n",
        "Results\nStudent;item1;item2;Total;Remarks\n1;1;;1;absent\n2;0;3,0;3;\n",
    ],
)
def test_a_wide_table_is_lengthened(save, text):
    table = read_table(save(text)).select("subject", "item", "score", "max_score")
    assert table.rows() == [("1", "item1", 1, 1), ("2", "item1", 0, 1), ("2", "item2", 3, 3)]


def test_a_wide_table_may_start_with_names_under_any_heading(save):
    assert read_table(save("pupil,q1,q2\nAna,1,0\n"))["subject"].to_list() == ["Ana", "Ana"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("subject,item,scoer\na,1,1\nb,2,0", "is 'scoer' meant"),
        ("subject,itm,scor\na,1,1\nb,2,0", "is 'scor' meant"),
        ("subject,task,outcome\na,1,1\na,2,0", ":3: .* 'a' has a second row.* no `score` column"),
        ("subject,task,outcome\na,q1,1\nb,q2,0", "does not have two columns of scores"),
        ("who,task,outcome\n1,3001,1\n1,3002,0", ":2: .* '3001' under 'task' is above"),
        ("who,task,ok,hints\n71,1,1,0\n71,2,0,1", ":3: .* '71' has a second row"),
        ("subject,q1,q2\na,1,0\nb,0,?", r":3: .* '\?' under 'q2' is not a score"),
        ("subject,q1,q2\na,1,0\nb,-9,1", ":3: `score` -9 is outside"),
        ("subject,q1,q1\na,1,0", "'q1' has 2 columns"),
        ("subject,item,score\n", "has no responses"),
        ("name,q1,q2\nAverage,1,1", "does not have two columns of scores"),
    ],
)
def test_a_faulty_table_is_not_taken_for_a_wide_one(save, text, message):
    with pytest.raises(ValueError, match=message):
        read_table(save(text))
