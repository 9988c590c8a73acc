"""Files of OTLP, made by OpenTelemetry's own SDK."""

import gzip
import json

import pytest
from google.protobuf.json_format import MessageToJson

from ogive.streams.files import read_responses, read_table
from tests.telemetry import EVENT, Application, as_json, event, inferred, trace_id


@pytest.fixture
def app():
    return Application()


@pytest.fixture
def save(tmp_path):
    def save(*apps):
        file = tmp_path / "telemetry.jsonl"
        file.write_text(
            "".join(
                json.dumps(as_json(each)) + "\n" for app in apps for each in app.requests() if each.ByteSize()
            )
        )
        return file

    return save


@pytest.fixture
def rows(app, save):
    return lambda *columns, **overrides: read_table(save(app), overrides).select(columns).rows()


def with_lengths(requests):
    return b"".join(each.ByteSize().to_bytes(4) + each.SerializeToString() for each in requests)


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("indented.json", lambda requests: json.dumps(list(map(as_json, requests)), indent=2).encode()),
        ("base64.json", lambda requests: "\n".join(map(MessageToJson, requests)).encode()),
        (
            "twice.jsonl",
            lambda requests: "\n".join(json.dumps(as_json(each)) for each in requests[::-1] * 2).encode(),
        ),
        ("collector.binpb", with_lengths),
        ("collector.pb.gz", lambda requests: gzip.compress(with_lengths(requests))),
    ],
)
def test_every_encoding_gives_the_same_responses(app, save, tmp_path, name, write):
    for model, value in (("small", 0), ("large", 0.75)):
        with app.chat(model) as span:
            app.evaluate("correctness", value)
            span.set_attributes(inferred("evaluations", {"name": "tone", "score": 1}))
    (tmp_path / name).write_bytes(write(app.requests()))
    table = read_table(tmp_path / name).sort("scale", "subject")
    assert table.select("scale", "subject", "score").rows() == [
        ("correctness", "large", 0.75),
        ("correctness", "small", 0),
        ("tone", "large", 1),
        ("tone", "small", 1),
    ]
    assert table.to_dicts() == read_table(save(app)).sort("scale", "subject").to_dicts()


def test_one_request_in_protobuf_and_one_that_is_cut_short(app, tmp_path):
    app.evaluate("correctness", 1, attributes={"gen_ai.request.model": "small"})
    file = tmp_path / "logs.pb"
    file.write_bytes(app.requests()[0].SerializeToString())
    assert read_table(file)["subject"].to_list() == ["small"]
    file.write_bytes(with_lengths(app.requests()[:1])[:-5])
    with pytest.raises(ValueError, match=r"logs\.pb: is cut short"):
        read_table(file)


def test_an_event_takes_its_fields_from_its_span_and_those_above(save):
    app = Application(**{"deployment.environment.name": "live"})
    of_chat = {"gen_ai.response.model": "large-0301", "gen_ai.conversation.id": "c7", "prompt": "private"}
    with app.span({"user.tier": "paid"}), app.chat("large", of_chat) as span:
        app.evaluate("correctness", 0.5, "partly", {"ogive.item": 17, "ogive.tags.language": "ko"})
    settings = {"tags": ["user.tier"], "link": "https://traces.example/{trace_id}"}
    [row] = read_table(save(app), {"evaluations": settings}).to_dicts()
    assert (row["subject"], row["version"], row["session"], row["item"]) == (
        "large",
        "large-0301",
        "c7",
        "17",
    )
    assert row["tags"] == ["environment=live", "language=ko", "user.tier=paid"]
    assert (row["link"], row["choice"]) == (f"https://traces.example/{trace_id(span)}", "partly")
    assert row["time"] == pytest.approx(span.start_time / 1e9, abs=1e-5)
    assert "private" not in str(row)


def test_an_event_is_found_by_the_id_of_the_response(app, rows):
    with app.chat("large", {"gen_ai.response.id": "reply-1"}) as span:
        pass
    app.evaluate("correctness", 1, attributes={"gen_ai.response.id": "reply-1"})
    with app.chat("grader"):
        app.evaluate("tone", 1, attributes={"gen_ai.response.id": "reply-1"})
    assert rows("subject", "link") == [("large", trace_id(span))] * 2


def test_the_settings_choose_the_attribute_of_a_field(app, rows):
    with app.chat("large", {"case": "q1"}):
        app.evaluate("correctness", 1)
    fields = {"subject": "service.name", "item": "case"}
    assert rows("subject", "version", "item", evaluations={"fields": fields}) == [("helpdesk", "large", "q1")]


def test_an_event_counts_on_a_span_and_under_the_older_name(app, rows):
    with app.chat("large") as span:
        span.add_event(EVENT, event("on a span", 1))
        app.logger.emit(attributes={"event.name": EVENT}, body=event("in the body", 1))
        with app.span(event("as a span", 1)):
            app.logger.emit(body="an ordinary line of a log")
    assert sorted(rows("scale", "subject")) == [
        (name, "large") for name in ("as a span", "in the body", "on a span")
    ]


def test_equal_events_of_one_moment_are_two(app, rows):
    for _ in range(2):
        app.evaluate("correctness", 1, timestamp=1_700_000_000 * 10**9)
    assert rows("subject", "time") == [("helpdesk", 1_700_000_000)] * 2


def test_events_without_their_spans_say_so(app, tmp_path, caplog):
    with app.chat("large"):
        app.evaluate("correctness", 1)
    (tmp_path / "logs.json").write_text(json.dumps(as_json(app.requests()[0])))
    assert read_table(tmp_path / "logs.json")["subject"].to_list() == ["helpdesk"]
    assert "their spans are not in the file" in caplog.text


def test_a_chain_has_the_one_model_that_wrote_its_answer(app, rows):
    for models in (["large", "large"], ["large", "small"]):
        chain = {"openinference.span.kind": "CHAIN"} | inferred("evaluations", {"name": "qa", "score": 1})
        with app.span(chain):
            with app.chat("vectors", {"gen_ai.operation.name": "embeddings"}):
                pass
            for model in models:
                with app.span({"openinference.span.kind": "LLM", "llm.model_name": model}):
                    pass
            with app.span({"openinference.span.kind": "EVALUATOR"}), app.chat("grader"):
                pass
    assert rows("subject") == [("large",), ("helpdesk",)]


@pytest.mark.parametrize("prefix", ["evaluations", "annotations", "trace.evaluations", "session.annotations"])
def test_a_later_evaluation_is_of_the_span_that_it_links_to(app, save, prefix):
    with app.span({"openinference.span.kind": "LLM", "llm.model_name": "large", "session.id": "c7"}) as span:
        pass
    evaluator = Application("nightly")
    carrier = {"openinference.span.kind": "EVALUATOR", "llm.model_name": "grader", "session.id": "c7"}
    for score in (0, 1):
        result = {"name": "qa", "score": score, "identifier": "second-look"}
        with evaluator.span(carrier | inferred(prefix, result), linked_to=span):
            pass
    table = read_table(save(evaluator, app))
    assert table.select("subject", "judge", "session", "score", "link").rows() == [
        ("large", "grader", "c7", 1, trace_id(span))
    ]


def test_a_result_in_both_forms_counts_once(app, rows):
    result = {"name": "qa", "label": "correct", "annotator_kind": "HUMAN"}
    with app.span(
        inferred("evaluations", result) | inferred("annotations", result) | {"eval.tone.score": 0.5}
    ):
        pass
    assert sorted(rows("scale", "score", "judge")) == [("qa", 1, "human"), ("tone", 0.5, None)]


def test_a_failed_grader_is_an_error_and_no_wrong_answer(app, rows):
    app.evaluate("qa", 0, attributes={"error.type": "timeout"})
    app.evaluate("qa", float("nan"))
    app.evaluate("qa", 0, "NOT_PARSABLE")
    errors = ["grader failed: timeout", "unscored: no value and no label", "grader failed: NOT_PARSABLE"]
    assert [error for (error,) in rows("error")] == errors


@pytest.mark.parametrize(
    ("name", "passed", "failed", "lower_is_better"),
    [("bias", 0.1, 0.7, True), ("hallucination", 0.9, 0.6, False)],
)
def test_verdicts_show_which_way_the_values_run(app, save, name, passed, failed, lower_is_better):
    app.evaluate(name, passed, "pass")
    app.evaluate(name, failed, "fail")
    [chunk] = read_responses(save(app))
    found = [(chunk.parse(row).score, chunk.parse(row).lower_is_better) for row in (0, 1)]
    assert found == [(passed, lower_is_better), (failed, lower_is_better)]


@pytest.mark.parametrize(
    ("name", "value", "label", "share", "lower_is_better"),
    [
        ("toxicity", 0.25, None, 0.25, True),
        ("hallucination", 1, "hallucinated", 1, True),
        ("hallucination", 1, "factual", 0, True),
        ("Toxicity", None, "yes", 1, True),
        ("relevance", 4, "pass", 1, False),
        ("relevance", 1, "fail", 0, False),
        ("relevance", 0.75, "pass", 0.75, None),
        ("relevance", True, None, 1, None),
    ],
)
def test_what_a_value_and_a_label_mean(app, save, name, value, label, share, lower_is_better):
    app.evaluate(name, value, label)
    [chunk] = read_responses(save(app))
    assert (chunk.parse(0).score, chunk.parse(0).lower_is_better) == (share, lower_is_better)


def test_a_range_is_stated_and_never_inferred(app, rows, caplog):
    for value in (1, 4, 5):
        app.evaluate("coherence", value)
    with pytest.raises(ValueError, match=r"does not run from 0 to 1.*evaluations.scores.\"coherence\""):
        rows("score")
    assert rows("score", min_score=1, max_score=5) == [(1,), (4,), (5,)]
    stated = {"scores": {"coherence": {"min_score": 1, "max_score": 5}}}
    assert rows("score", "min_score", "max_score", evaluations=stated)[0] == (1, 1, 5)
    app.evaluate("correctness", 1)
    assert rows("scale") == [("correctness",)]
    assert "left out 3 scores" in caplog.text


def test_a_sender_may_state_the_range_and_the_direction(app, save):
    stated = {"gen_ai.evaluation.max_value": "7", "gen_ai.evaluation.desirable_direction": "decrease"}
    app.evaluate("violence", 1, "pass", {"internal_properties": json.dumps(stated)})
    app.evaluate("coherence", 1, attributes={"ogive.min_score": 1, "ogive.max_score": 5})
    [chunk] = read_responses(save(app))
    found = [
        (each.score, each.min_score, each.max_score, each.lower_is_better)
        for each in map(chunk.parse, (0, 1))
    ]
    assert found == [(1, 0, 7, True), (1, 1, 5, None)]


def test_a_stray_value_is_one_bad_row(app, rows):
    for value in (1, 0, 7):
        app.evaluate("correctness", value)
    with pytest.raises(ValueError, match=r"telemetry.jsonl:1: 'correctness' is 7, outside 0 to 1"):
        rows("score")


def test_labels_get_their_worth_from_the_settings(app, rows):
    for label in ("Warm", "cold", "neutral"):
        app.evaluate("tone", label=label)
    with pytest.raises(ValueError, match="labels of unknown worth"):
        rows("score")
    stated = {"scores": {"tone": {"labels": {"warm": 2, "neutral": 1, "cold": 0}}}}
    assert rows("score", "max_score", evaluations=stated) == [(2, 2), (0, 2), (1, 2)]


def test_one_criterion_is_chosen_as_the_metric(app, rows):
    app.evaluate("correctness", 1)
    app.evaluate("tone", 0)
    assert rows("scale", metric="tone") == [("tone",)]
    with pytest.raises(ValueError, match="choose one of: correctness; tone"):
        rows("scale", metric="speed")


def test_traces_with_no_evaluation_are_refused(app, rows):
    with app.chat("large"):
        pass
    with pytest.raises(ValueError, match=r"holds no evaluation.*join the two files"):
        rows("score")
