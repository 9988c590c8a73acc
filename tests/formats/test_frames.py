"""Tables of pandas, Polars and Arrow, wherever a file of responses is taken."""

import subprocess
import sys
from datetime import UTC, datetime

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from polars.testing import assert_frame_equal

from ogive.analysis.whole_tables import table_of
from ogive.schema.events import Response, check_response, check_responses
from ogive.streams.calibrate import calibrate
from ogive.streams.diagnose import diagnose
from ogive.streams.evals import compare, find_runs, gate
from ogive.streams.files import read_bank, read_responses, read_table
from ogive.streams.leaderboard import leaderboard
from ogive.streams.tracing import prepare

MOMENT = datetime(2026, 1, 5, 9, 30, 0, 250_000, tzinfo=UTC)
KINDS = {
    "pandas": lambda frame: frame,
    "pandas, nullable": lambda frame: frame.convert_dtypes(),
    "pandas on Arrow": lambda frame: frame.convert_dtypes(dtype_backend="pyarrow"),
    "pandas, indexed": lambda frame: frame.set_index(list(frame.columns[:2])),
    "Polars": pl.from_pandas,
    "Polars, lazy": lambda frame: pl.from_pandas(frame).lazy(),
    "Arrow": pa.Table.from_pandas,
    "Arrow batch": pa.RecordBatch.from_pandas,
}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    "names", ["subject item score max_score time", "User_ID problem correct maxScore date"]
)
def test_a_table_means_what_its_file_means(tmp_path, kind, names):
    times = pd.to_datetime([MOMENT, None]).tz_convert("Asia/Tokyo")
    columns = [[7, 8], pd.Categorical(["q1", "q2"]), [3, 0], [4.0, np.nan], times]
    frame = pd.DataFrame(dict(zip(names.split(), columns, strict=True)))
    frame = frame.assign(skill=["add|carry", None], seconds=[1.5, 2])
    frame.to_csv(tmp_path / "log.csv", index=False)
    expected = read_table(tmp_path / "log.csv")
    assert expected["time"].to_list() == [MOMENT.timestamp(), None]
    for read in read_table, table_of:
        assert_frame_equal(read(KINDS[kind](frame)), expected, check_column_order=False)


@pytest.mark.parametrize(
    ("name", "values", "expected"),
    [
        ("time", [MOMENT.replace(tzinfo=None), None], MOMENT.timestamp()),
        ("time", pd.Series([MOMENT, None], dtype=object), MOMENT.timestamp()),
        ("time", [MOMENT.date(), None], MOMENT.timestamp() // 86400 * 86400),
        ("time", [MOMENT.isoformat(), None], MOMENT.timestamp()),
        ("time", np.array(["2026-01-05T09:30:01", "NaT"], "datetime64[s]"), MOMENT.timestamp() + 0.75),
        ("seconds", pd.to_timedelta([90, None], unit="s"), 90),
        ("item", [12.0, np.nan], "12"),
        ("item", [12, "q"], "12"),
        ("skill", [["add", 7], None], ["add", "7"]),
        ("skill", [np.array(["add"]), np.nan], ["add"]),
        ("tags", [{"language": "ko"}, {"turn": 2}], ["language=ko"]),
        ("error", ["", "timeout"], None),
        ("error", [False, True], None),
    ],
)
def test_the_types_of_pandas(name, values, expected):
    frame = pd.DataFrame(
        {"subject": ["a", "b"], "score": [True, False], name: values, "notes": [object(), {}]}
    )
    assert table_of(frame)[name].to_list()[0] == expected


def test_the_index_may_hold_the_times_or_the_subjects():
    timed = pd.DataFrame({"subject": "a", "score": 1}, index=pd.DatetimeIndex([MOMENT]))
    assert next(read_responses(timed)).parse(0).time == MOMENT.timestamp()
    wide = pd.DataFrame([[1, 0], [np.nan, 1]], index=["Ana", "Bo"])
    assert table_of(wide).select("subject", "item", "score").rows() == [
        ("Ana", "0", 1),
        ("Ana", "1", 0),
        ("Bo", "1", 1),
    ]


def test_tables_and_files_may_be_mixed(tmp_path):
    (tmp_path / "log.csv").write_text("subject,score\na,1")
    table = read_table([tmp_path / "log.csv", pa.table({"subject": ["b"], "score": [0]})], {"scale": "x"})
    assert table.select("subject", "scale").rows() == [("a", "x"), ("b", "x")]


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (pd.DataFrame({"user": ["a", "b"], "score": [1, "lots"]}), "the table:2: `score` is 'lots'"),
        (pd.DataFrame({"who": ["a"], "score": [1]}), "the table: has no `subject` column"),
        (pd.DataFrame({"user": [], "score": []}), "the table: has no responses"),
        (pd.DataFrame(), "the table: "),
        ({"subject": ["a"], "score": [1]}, "Arrow table, not a dict"),
        ([{"subject": "a", "score": 1}], "Arrow table, not a dict"),
    ],
)
def test_what_cannot_be_read_is_named(value, message):
    with pytest.raises(ValueError, match=message):
        table_of(value)


def test_pandas_does_not_need_pyarrow():
    program = """
import sys; sys.modules["pyarrow"] = None
import pandas as pd; from ogive.streams.files import read_table
frame = pd.DataFrame({"subject": ["a"], "score": [1], "time": pd.to_datetime(["1970-01-02"], utc=True)})
print(read_table(frame)["time"].item())
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "86400.0"


JOBS = {
    "calibrate": lambda table: calibrate(table).abilities,
    "diagnose": lambda table: diagnose(table).items,
    "prepare": lambda table: prepare(table, with_filter=False).table.select("subject", "position"),
    "leaderboard": lambda table: leaderboard(table, over_time=True).standings,
}


@pytest.mark.parametrize("job", JOBS)
def test_a_job_gives_one_result_for_every_kind_of_table(tmp_path, job):
    random = np.random.default_rng(0)
    subject, item = np.indices((20, 8)).reshape(2, -1)
    frame = pd.DataFrame({"user_id": subject, "item": item, "correct": random.random(160) < 0.6})
    frame["timestamp"] = pd.Timestamp(MOMENT) + pd.to_timedelta(item, unit="D")
    if job == "leaderboard":
        frame["opponent"] = (subject + item + 1) % 20
    frame.to_csv(tmp_path / "log.csv", index=False)
    expected = JOBS[job](read_table(tmp_path / "log.csv"))
    for kind in "pandas", "Polars", "Arrow":
        assert_frame_equal(JOBS[job](KINDS[kind](frame)), expected)


@pytest.mark.parametrize("kind", ["pandas", "Polars", "Arrow"])
def test_the_gate_takes_tables(kind):
    item = np.tile(np.arange(100), 2)
    both = pd.DataFrame({"model": "m", "item": item, "version": np.repeat(["v1", "v2"], 100)})
    both["score"] = item < np.repeat([80, 70], 100)
    old, new, both = (KINDS[kind](rows) for rows in (both[:100], both[100:], both))
    assert compare(old, new).overall.change == compare(*find_runs(both, "v1", "v2")).overall.change == -10
    renamed = [read_table(rows).rename({"score": "accuracy"}) for rows in (old, new)]
    assert gate(*renamed, metrics=["accuracy"]).verdict == "regression"
    assert gate(old, new).verdict == gate("v1", "v2", within=both).verdict == "regression"


def test_whole_numbers_in_the_index_name_the_subjects_of_a_bare_matrix():
    matrix = pd.DataFrame({"q1": [1, 0], "q2": [1, 1]}, index=[17, 5])
    assert read_table(matrix)["subject"].to_list() == ["17", "17", "5", "5"]
    assert read_table(matrix.assign(name=["Ana", "Bo"]))["subject"].to_list() == ["Ana", "Ana", "Bo", "Bo"]


def test_a_pivoted_table_gives_its_responses_back():
    long = pd.DataFrame({"subject": [*"aabb"], "item": [*"xyxy"], "score": [1, 0, 0, 1]})
    assert_frame_equal(read_table(long.pivot(index="subject", columns="item")), read_table(long))


@pytest.mark.parametrize("kind", ["pandas", "pandas, nullable", "pandas on Arrow"])
def test_the_records_of_a_table_are_responses(kind):
    columns = {"subject": ["a", "b"], "score": [1, 0], "time": [MOMENT, None]}
    frame = KINDS[kind](pd.DataFrame(columns | {"seconds": pd.to_timedelta([1.5, None], unit="s")}))
    responses = check_responses(frame.to_dict("records"))
    assert [(each.time, each.seconds) for each in responses] == [(MOMENT.timestamp(), 1.5), (None, None)]


@pytest.mark.parametrize(
    "time", [MOMENT, pd.Timestamp(MOMENT), np.datetime64("2026-01-05T09:30:00.25", "ns")]
)
def test_a_response_takes_a_real_time_stamp(time):
    assert check_response({"subject": "a", "score": 1, "time": time}).time == MOMENT.timestamp()


def test_a_typed_response_takes_a_datetime():
    assert Response("a", 1, time=MOMENT).time == MOMENT.timestamp()


@pytest.mark.parametrize("kind", [pd.DataFrame, pl.DataFrame, pa.table])
def test_a_bank_may_be_a_table(kind):
    bank = read_bank(kind({"item": ["q1", "q2"], "Discrimination": [2.0, 1.0], "d": [1.0, None]}))
    assert bank.items == ["q1", "q2"]
    np.testing.assert_array_equal([bank.a, bank.b], [[2, 1], [-0.5, np.nan]])


@pytest.mark.parametrize(
    "columns",
    [
        {"item": ["q"] * 2, "lower_is_better": [1, 0]},
        {"item": ["q"] * 2, "feedback": ["no", "Yes"]},
        {"item": ["q"] * 2, "score": np.float32([0.3, 0.1]), "max_score": [0.3] * 2},
        {"q1": [1, 0], "q2": [1, 1], "score": [2, 1]},
    ],
    ids=["numbers for truth", "words for truth", "single precision", "wide with a total"],
)
def test_a_job_reads_a_table_with_the_fields_own_names_by_the_rules_for_files(columns):
    frame = pl.DataFrame({"subject": ["a", "b"], "score": [1, 0]} | columns)
    assert_frame_equal(table_of(frame), read_table(frame))


def test_a_job_refuses_milliseconds_in_a_table():
    with pytest.raises(ValueError, match="not milliseconds"):
        table_of(pl.DataFrame({"subject": ["a"], "item": ["q"], "score": [1], "time": [1772532000000]}))
