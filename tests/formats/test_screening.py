"""A file read by the column must give what parsing each row would."""

import json

import msgspec
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ogive.formats.tables import screening
from ogive.formats.tables.screening import read_screened
from ogive.schema.events import InvalidResponseError, check_responses
from ogive.schema.response_columns import ResponseColumns
from ogive.streams import Engine, Response
from ogive.streams.files import read_responses
from tests.formats.test_tables import outcomes

NAMES = ["a", "b", "é" * 256], [None, "x" * 257]
NUMBERS = [None, 0, 2.5, 1e9], [-1, 1.1e9, 2e18, "many", "inf"]
LISTS = (
    [None, "a", ["a", "b"], ["a;b"], list("abcdefgh")],
    [list("abcdefghi"), ["a", "x" * 257], ["a"] * 10_001],
)
# For each field, values that are mostly sound, and values that are mostly not.
CELLS = {
    "subject": NAMES,
    "score": ([0, 1, 0.5, True], [None, -0.1, 1.5, "nan", "high"]),
    "min_score": ([None, 0, -1], [1, -2e9]),
    "max_score": ([None, 1, 4], [0, 2e9]),
    "time": ([None, 1.7e9, "2026-01-31T09:30:00Z", 4102444800], [1.7e12, -3e9, 4102444801, "soon"]),
    "score_type": ([None, "count", "Grade"], ["mark"]),
    "error": ([None, None, "timeout", "no"], ["e" * 300, "e" * 600_000]),
    "feedback": ([None, True, False, "hint"], ["x" * 257]),
    "opponent": ([None, "c"], ["a", "x" * 257]),
    "group": ([None, "g"], ["g" * 600_000]),
    **dict.fromkeys(("skill", "candidates", "tags"), LISTS),
    **dict.fromkeys(("step", "length", "opponent_length", "seconds"), NUMBERS),
    **dict.fromkeys(("item", "scale", "id", "version", "session", "judge", "judge_version"), NAMES),
    "revision": ([None, None, 0, 3], [-1, 2.5, "main"]),
    "void": ([None, None, False, "false"], [True, "perhaps"]),
    "lower_is_better": ([None, True, False], ["down"]),
    **dict.fromkeys(("cluster", "link", "choice", "mode", "parent"), NAMES),
    **dict.fromkeys(("output", "tutor", "family", "judge_family"), NAMES),
}


def by_column(path):
    parts = list(read_screened(path))
    return [each for part in parts for each in part.responses], [r for p in parts for r in p.rejections]


def assert_both_ways_agree(path):
    found, (responses, rejections) = outcomes(path), by_column(path)
    assert responses == [each for each in found.values() if isinstance(each, Response)]
    assert [(each.source, each.cause, each.message) for each in rejections] == [
        (f"{path}:{row}", each.cause, str(each))
        for row, each in found.items()
        if isinstance(each, InvalidResponseError)
    ]
    return responses, rejections


def write_lines(path, rows):
    path.write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    return path


def test_every_field_of_a_response_is_tried():
    assert CELLS.keys() >= set(Response.__struct_fields__)


def test_each_value_alone_is_judged_as_a_single_response_is(tmp_path):
    rows = [
        {"subject": "a", "score": 1, field: value}
        for field, (sound, unsound) in CELLS.items()
        for value in sound + unsound
    ]
    responses, rejections = assert_both_ways_agree(write_lines(tmp_path / "log.jsonl", rows))
    assert len(responses) > 90
    assert {each.cause for each in rejections} == {
        "missing_field",
        "invalid_field",
        "out_of_range",
        "too_large",
    }


@st.composite
def tables(draw):
    fields = {"subject", "score"} | draw(st.sets(st.sampled_from(sorted(CELLS)), max_size=6))
    cells = {field: st.sampled_from(4 * CELLS[field][0] + CELLS[field][1]) for field in sorted(fields)}
    return draw(st.lists(st.fixed_dictionaries(cells), min_size=1, max_size=12))


@settings(max_examples=60, derandomize=True, deadline=None)
@given(rows=tables())
def test_any_table_is_judged_as_its_rows_are(tmp_path_factory, rows):
    assert_both_ways_agree(write_lines(tmp_path_factory.mktemp("table") / "log.jsonl", rows))


def test_ragged_rows_and_lines_that_only_a_response_can_read_keep_their_places(tmp_path):
    (table := tmp_path / "log.csv").write_text(f"subject,score\na,1\nb\n{'é' * 200},0\nd,1\n")
    assert len(assert_both_ways_agree(table)[0]) == 3
    (lines := tmp_path / "log.jsonl").write_text(
        '{"subject":"a","score":1}\n{"subject":"b","score":0,"cost":1e999}\n{\n{"subject":"c","score":1}\n'
    )
    assert [each.subject for each in assert_both_ways_agree(lines)[0]] == ["a", "b", "c"]


def test_an_export_stays_in_order_of_time_around_a_doubtful_row(tmp_path):
    rows = [f"{order},{name},7,1,1" for order, name in ((3, "c"), (2, "é" * 200), (1, "a"))]
    (path := tmp_path / "log.csv").write_text(
        "\n".join(["order_id,user_id,problem_id,original,correct", *rows])
    )
    assert [each.subject[0] for each in assert_both_ways_agree(path)[0]] == ["a", "é", "c"]


def test_sound_rows_are_never_parsed_one_by_one(tmp_path, monkeypatch):
    row = {field: next(filter(None, sound), None) for field, (sound, _) in CELLS.items()}
    path = write_lines(tmp_path / "log.jsonl", [row | {"candidates": ["a", "b"]}, row | {"error": None}])
    assert sum(len(chunk.lines) for chunk in read_responses(path)) == 2
    monkeypatch.setattr(screening, "to_chunk", None)
    assert len(by_column(path)[0]) == 2


@pytest.mark.parametrize("company", [False, True], ids=["alone", "with judges, tutors and opponents"])
def test_a_step_measures_a_sheet_as_it_does_a_list(company):
    random, others = np.random.default_rng(0), ("judge", "tutor", "opponent")
    fields = [field for field in Response.__struct_fields__ if company or field not in others]
    choices = {field: [*CELLS[field][0], *[None] * (field not in ("subject", "score"))] for field in fields}
    choices |= {"id": [None, *map(str, range(300))], "score_type": [None, "count"], "scale": [None]}
    choices["candidates"] = [None, [], ["a", "q"]]
    rows = [{field: own[random.integers(len(own))] for field, own in choices.items()} for _ in range(400)]
    responses = check_responses(rows)
    steps = [
        Engine().step("default", each, np.full(len(each), np.nan))
        for each in (responses, ResponseColumns.of(responses))
    ]
    assert steps[0].observations.tobytes() == steps[1].observations.tobytes()
    assert msgspec.json.encode(steps[0].decisions()) == msgspec.json.encode(steps[1].decisions())
