"""The exports of Langfuse, Phoenix and MLflow, and an arena's battles, with no mapping."""

import csv
import json

import numpy as np
import pandas as pd
import polars as pl
import pytest

from ogive.formats.telemetry.exports import Export, kind_of
from ogive.schema.evaluation_settings import EvaluationSettings, ScoreSettings
from ogive.streams.evals import compare, read_run
from ogive.streams.files import read_responses, read_table
from ogive.streams.leaderboard import leaderboard

NEW_YEAR = 1767225600  # of 2026


def write_json(folder, records):
    (folder / "export.json").write_text(json.dumps(records, indent=1))
    return folder / "export.json"


def write_lines(folder, records):
    (folder / "export.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
    return folder / "export.jsonl"


def write_csv(
    folder, records, cell=lambda value: json.dumps(value) if isinstance(value, dict | list) else value
):
    with (folder / "export.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, list(dict.fromkeys(key for record in records for key in record)))
        writer.writeheader()
        writer.writerows({key: cell(value) for key, value in record.items()} for record in records)
    return folder / "export.csv"


def write_like_pandas(folder, records):
    return write_csv(folder, records, lambda value: value)


def write_parquet(folder, records):
    pl.DataFrame(records).write_parquet(folder / "export.parquet")
    return folder / "export.parquet"


def rows(file, *columns, **overrides):
    return read_table(file, overrides).select(columns).rows()


def langfuse_score(number, name="accuracy", value=1.0, **fields):
    return {
        "id": f"score-{number}",
        "traceId": f"trace-{number}",
        "sessionId": None,
        "timestamp": f"2026-01-01T00:00:0{number}.000Z",
        "source": "EVAL",
        "name": name,
        "dataType": "NUMERIC",
        "value": value,
        "stringValue": None,
        "comment": 'says "so",\nat length',
        "metadata": {"tier": "paid"},
        "traceName": "helpdesk",
        "userId": "a customer",
        "traceTags": ["beta"],
        "environment": "live",
    } | fields


class TestLangfuse:
    @pytest.mark.parametrize(
        "write",
        [
            write_json,
            write_lines,
            write_csv,
            write_parquet,
            lambda folder, scores: write_csv(
                folder, scores, lambda value: json.dumps("" if value is None else value)
            ),
            lambda folder, scores: write_lines(folder, [{"data": [each], "meta": {}} for each in scores]),
        ],
        ids=["json", "lines", "csv", "parquet", "cells as json", "pages"],
    )
    def test_scores_of_each_type_newest_first(self, tmp_path, write):
        scores = [
            langfuse_score(4, "remark", None, dataType="TEXT", stringValue="fine"),
            langfuse_score(
                3, "review", 0.0, dataType="CATEGORICAL", stringValue="correct", source="ANNOTATION"
            ),
            langfuse_score(2, "solved", 0.0, dataType="BOOLEAN", stringValue="False"),
            langfuse_score(1, value=0.25, sessionId="c7"),
        ]
        file = write(tmp_path, scores)
        assert rows(file, "subject", "scale", "score", "time", "id", "link", "session", "judge") == [
            ("helpdesk", "accuracy", 0.25, NEW_YEAR + 1, "score-1", "trace-1", "c7", None),
            ("helpdesk", "solved", 0, NEW_YEAR + 2, "score-2", "trace-2", None, None),
            ("helpdesk", "review", 1, NEW_YEAR + 3, "score-3", "trace-3", None, "human"),
        ]
        tags = rows(file, "tags", evaluations={"tags": ["metadata.tier"]})[0][0]
        assert tags == ["environment=live", "metadata.tier=paid", "beta"]

    def test_a_category_of_0_is_a_score_only_where_others_have_numbers(self, tmp_path, caplog):
        scores = [
            langfuse_score(number, name, value, dataType="CATEGORICAL", stringValue=label)
            for number, (name, value, label) in enumerate(
                [("tone", 0, "cold"), ("tone", 1, "warm"), ("topic", 0, "billing"), ("topic", 0, "returns")]
            )
        ]
        assert rows(write_csv(tmp_path, scores), "scale", "score") == [("tone", 0), ("tone", 1)]
        assert "left out 2 scores: 'topic' has labels of unknown worth" in caplog.text

    def test_blob_storage_with_a_score_that_was_changed(self, tmp_path):
        score = {"id": "a", "timestamp": "2026-01-01 00:00:00.000000", "trace_id": "t", "name": "accuracy"}
        score |= {"source": "API", "data_type": "NUMERIC", "string_value": ""}
        newer = score | {"value": 1, "updated_at": "2026-01-03 00:00:00.000000"}
        older = score | {"value": 0, "updated_at": "2026-01-02 00:00:00.000000"}
        assert rows(write_lines(tmp_path, [newer, older]), "subject", "score", "time") == [
            ("application", 1, NEW_YEAR)
        ]

    def test_the_subject_of_the_third_api_is_the_target(self, tmp_path):
        shared = {"name": "solved", "source": "API", "timestamp": "2026-01-01T00:00:00Z"}
        scores = [
            {"id": "a", "dataType": "BOOLEAN", "value": True, "subject": {"kind": "session", "id": "c7"}},
            {"id": "b", "dataType": "CATEGORICAL", "value": "fail", "subject": {"kind": "trace", "id": "t"}},
            {"id": "c", "dataType": "NUMERIC", "value": 0.5, "subject": {"kind": "experiment", "id": "e"}},
        ]
        file = write_lines(tmp_path, [shared | score for score in scores])
        assert rows(file, "subject", "score", "session", "link") == [
            ("application", 1, "c7", None),
            ("application", 0, None, "t"),
        ]

    def test_a_mapping_adds_to_what_is_recognised(self, tmp_path):
        file = write_csv(tmp_path, [langfuse_score(1), langfuse_score(2, environment="test")])
        mapping = {"subject": "userId", "where": {"environment": "live"}}
        assert rows(file, "subject", "id", mapping=mapping) == [("a customer", "score-1")]

    def test_a_bad_value_names_its_line(self, tmp_path):
        with pytest.raises(ValueError, match=r"export.jsonl:2: the score of 'accuracy' is 'high'"):
            read_table(write_lines(tmp_path, [langfuse_score(1), langfuse_score(2, value="high")]))


class TestPhoenix:
    ANNOTATION = (
        ("span_id", "00f067aa0ba902b7"),
        ("annotator_kind", "LLM"),
        ("metadata", {"model": "grader", "direction": "minimize"}),
        ("created_at", "2026-01-01T00:00:00+00:00"),
        ("user_id", "VXNlcjox"),
    )

    def test_the_api_and_the_data_frame_give_the_same_responses(self, tmp_path):
        shared = dict(self.ANNOTATION)
        of_api = [shared | {"name": name, "result": {"score": 0.25}} for name in ("refusal", "note")]
        table = read_table(write_json(tmp_path, {"data": of_api, "next_cursor": None}))
        assert table.select("scale", "score", "judge", "output", "time").rows() == [
            ("refusal", 0.25, "grader", "00f067aa0ba902b7", NEW_YEAR)
        ]
        assert str(table["lower_is_better"][0]).lower() == "true"
        of_frame = [shared | {"annotation_name": "refusal", "result.score": 0.25, "result.label": None}]
        for write in (write_like_pandas, write_parquet):
            assert read_table(write(tmp_path, of_frame)).to_dicts() == table.to_dicts()

    def test_joined_spans_name_the_model_and_the_conversation(self, tmp_path):
        span = {"attributes.llm.model_name": "large", "attributes.session.id": "c7", "name": "ChatCompletion"}
        joined = dict(self.ANNOTATION) | span | {"annotation_name": "qa", "result.score": 1}
        assert rows(write_csv(tmp_path, [joined]), "subject", "scale", "session") == [("large", "qa", "c7")]

    def test_an_experiment_in_json_and_in_csv(self, tmp_path):
        def run(example, **fields):
            shared = {"repetition_number": 1, "reference_output": {}, "error": None, "latency_ms": 1500.0}
            return {"example_id": example, **shared, "start_time": "2026-01-01T00:00:00+00:00"} | fields

        as_json = [
            run("q1", annotations=[{"name": "f1_score@5", "score": 0.5, "label": None, "error": None}]),
            run("q2", annotations=[{"name": "f1_score@5", "score": None, "error": "rate limit"}]),
            run("q3", error="crashed", annotations=[]),
        ]
        as_csv = [
            run("q1", **{"annotation_f1_score@5_score": 0.5, "annotation_f1_score@5_metadata": {}}),
            run("q2", **{"annotation_f1_score@5_error": "rate limit"}),
            run("q3", error="crashed"),
        ]
        table = read_table(write_json(tmp_path, as_json))
        assert table.select("version", "scale", "item", "score", "error", "seconds").rows() == [
            ("export", "f1_score@5", "q1", 0.5, None, 1.5),
            ("export", "f1_score@5", "q2", None, "grader failed: rate limit", 1.5),
            ("export", "f1_score@5", "q3", None, "crashed", 1.5),
        ]
        assert read_table(write_csv(tmp_path, as_csv)).to_dicts() == table.to_dicts()


def assessment(name, number, feedback, **fields):
    source = {"source_type": "LLM_JUDGE", "source_id": "openai:/grader"}
    return {
        "assessment_id": f"a-{number}",
        "assessment_name": name,
        "source": source,
        "feedback": feedback,
    } | fields


def mlflow_trace(assessments, question="What is 2 + 2?", run="run-1"):
    info = {
        "trace_id": f"tr-{run}",
        "request_time": "2026-01-01T00:00:00Z",
        "trace_metadata": {"mlflow.sourceRun": run, "mlflow.trace.session": "c7"},
        "tags": {"mlflow.traceName": "answer", "mlflow.eval.requestId": run},
        "assessments": assessments,
    }
    root = {"parent_span_id": None, "attributes": {"mlflow.spanInputs": json.dumps({"question": question})}}
    call = {"parent_span_id": "AAAAAAAAAAE=", "attributes": {"mlflow.llm.model": json.dumps("large")}}
    return {"info": info, "data": {"spans": [root, call]}}


def as_row(trace, /, **columns):
    return trace["info"] | {"request_time": NEW_YEAR * 1000, "spans": trace["data"]["spans"]} | columns


class TestMlflow:
    @pytest.mark.parametrize(
        "write",
        [
            write_lines,
            lambda folder, traces: write_json(folder, {"traces": traces, "next_page_token": None}),
            lambda folder, traces: write_like_pandas(
                folder, [as_row(each, trace=json.dumps(each)) for each in traces]
            ),
            lambda folder, traces: write_like_pandas(
                folder, [as_row(each, trace="Trace(tr-1)") for each in traces]
            ),
        ],
        ids=["lines", "page", "frame", "older frame"],
    )
    def test_feedback_failures_and_overrides(self, tmp_path, write):
        person = {"source_type": "HUMAN", "source_id": "reviewer"}
        assessments = [
            assessment("correctness", 1, {"value": "no"}, valid=False),
            assessment("correctness", 2, {"value": True}, overrides="a-1", source=person, valid=True),
            assessment("safety", 3, {"value": "no"}),
            assessment("fluency", 4, {"value": None, "error": {"error_code": "SCORER_ERROR"}}),
            {"assessment_name": "expected_response", "expectation": {"value": "4"}},
        ]
        file = write(tmp_path, [mlflow_trace(assessments)])
        assert rows(file, "scale", "score", "error", "id", "judge") == [
            ("correctness", 1, None, "a-1", "reviewer"),
            ("safety", 0, None, "a-3", "openai:/grader"),
            ("fluency", None, "grader failed: SCORER_ERROR", "a-4", "openai:/grader"),
        ]
        assert set(rows(file, "subject", "version", "session", "time")) == {
            ("large", "run-1", "c7", NEW_YEAR)
        }

    def test_a_question_is_one_item_in_every_run(self, tmp_path):
        traces = [
            mlflow_trace([assessment("correctness", number, {"value": 1})], question, f"run-{number}")
            for number, question in enumerate(["one", "one", "another"])
        ]
        first, again, other = rows(write_lines(tmp_path, traces), "item")
        assert first == again != other

    def test_two_runs_are_compared_on_one_criterion(self, tmp_path):
        runs = []
        for run, right in (("old", 40), ("new", 20)):
            traces = [
                mlflow_trace(
                    [
                        assessment("correctness", 2 * number, {"value": number < right}),
                        assessment("safety", 2 * number + 1, {"value": "yes"}),
                    ],
                    f"question {number}",
                    run,
                )
                for number in range(40)
            ]
            runs.append(read_run(write_lines(tmp_path, traces), {"metric": "correctness"}))
        assert compare(*runs).overall.change == pytest.approx(-50)

    def test_the_columns_of_an_evaluation(self, tmp_path):
        records = [
            {"trace_id": "tr-1", "correctness/value": "yes", "correctness/error_message": None},
            {"trace_id": "tr-2", "correctness/value": None, "correctness/error_message": "timeout"},
        ]
        assert rows(write_csv(tmp_path, records), "score", "error") == [
            (1, None),
            (None, "grader failed: timeout"),
        ]


class TestBattles:
    @pytest.mark.parametrize("write", [write_json, write_lines, write_like_pandas, write_parquet])
    def test_every_outcome(self, tmp_path, write):
        battle = {"question_id": "q1", "model_a": "large", "model_b": "small", "judge": "arena_user_1"}
        battle |= {
            "conversation_a": [{"role": "user"}],
            "anony": True,
            "language": "Korean",
            "tstamp": NEW_YEAR,
        }
        winners = {"model_a": 1, "model_b": 0, "tie": 0.5, "tie (bothbad)": 0.5, "both_bad": 0.5, "small": 0}
        file = write(tmp_path, [battle | {"winner": winner} for winner in winners])
        assert read_table(file)["score"].to_list() == list(winners.values())
        assert rows(file, "subject", "opponent", "item", "judge", "time", "tags")[0] == (
            *("large", "small", "q1", "arena_user_1", NEW_YEAR),
            ["language=Korean", "anony=true"],
        )

    def test_a_column_for_each_outcome(self, tmp_path):
        names = ("winner_model_a", "winner_model_b", "winner_tie")
        battles = [
            {"model_a": "a", "model_b": "b"} | {name: int(name == won) for name in names} for won in names
        ]
        assert rows(write_csv(tmp_path, battles), "score") == [(1,), (0,), (0.5,)]

    def test_an_unknown_winner_is_refused(self, tmp_path):
        with pytest.raises(ValueError, match=r"export.csv:2: .*winner 1"):
            read_table(write_csv(tmp_path, [{"model_a": "large", "model_b": "small", "winner": 1}]))

    def test_a_crowd_of_voters_recovers_the_abilities(self, tmp_path):
        random = np.random.default_rng(4)
        truth = np.linspace(-1, 1, 5)
        battles = []
        for voter in random.integers(10_000, size=4000):
            first, second = random.choice(len(truth), 2, replace=False)
            wins = random.logistic() < truth[first] - truth[second] + 0.3
            models = {"model_a": f"m{first}", "model_b": f"m{second}"}
            battles.append(models | {"winner": "model_a" if wins else "model_b", "judge": f"user {voter}"})
        board = leaderboard(read_table(write_lines(tmp_path, battles)))
        standings = board.standings.sort("subject")
        assert np.all(np.abs(standings["ability"].to_numpy() - truth) < 3 * standings["se"].to_numpy())
        crowd = board.biases.filter(judge="(other judges)").row(0, named=True)
        assert crowd["low"] < 0.3 < crowd["high"]


ODD_VALUES = [None, "", "x" * 3000, -1, 1e300, True, [], [None, {"a": 1}], {}, {"a": [1]}, "{oops", "[1]"]


def with_one_value_changed(value):
    """The value with each of its parts in turn replaced by each odd value."""
    yield from ODD_VALUES
    if isinstance(value, dict):
        for key, member in value.items():
            yield from (value | {key: changed} for changed in with_one_value_changed(member))
    elif isinstance(value, list) and value:
        yield from ([changed, *value[1:]] for changed in with_one_value_changed(value[0]))


@pytest.mark.parametrize(
    "record",
    [
        langfuse_score(1, subject={"kind": "trace", "id": "t"}, trace={"tags": ["a"]}),
        dict(TestPhoenix.ANNOTATION) | {"name": "qa", "result": {"score": 1, "label": "correct"}},
        {"example_id": "q", "repetition_number": 1, "reference_output": "", "annotations": [{"name": "qa"}]},
        mlflow_trace([assessment("qa", 1, {"value": 1, "error": {"error_code": "x"}}, overrides="a-0")]),
    ],
    ids=["langfuse", "phoenix annotation", "phoenix run", "mlflow"],
)
def test_an_odd_value_anywhere_spoils_at_most_its_own_record(tmp_path, record):
    records = [
        each
        for each in with_one_value_changed(record)
        if isinstance(each, dict) and each.keys() == record.keys()
    ]
    subjects = []
    for each in records:
        export = Export("export.jsonl", EvaluationSettings(), ScoreSettings())
        export.add(1, kind_of(record), each, {})
        subjects += [fields["subject"] for _, fields in export.responses(None)]
    assert len(subjects) > len(records) / 2
    assert sum(len(chunk.lines) for chunk in read_responses(write_lines(tmp_path, records))) > 1


@pytest.mark.parametrize("metadata", [{}, {"usage": {}}])
def test_phoenixs_data_frame_may_have_empty_metadata(metadata):
    annotation = {"span_id": "s1", "annotation_name": "qa", "annotator_kind": "LLM", "result.score": 0.5}
    frame = pd.DataFrame([annotation | {"metadata": metadata}]).set_index("span_id")
    assert read_table(frame).select("scale", "score").rows() == [("qa", 0.5)]
