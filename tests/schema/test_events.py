"""Every way in which a response is taken or rejected."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ogive.schema.events import MAX_RESPONSE_BYTES, InvalidResponseError, parse_response, parse_responses
from ogive.streams import Engine, Response


def raw(**fields):
    return json.dumps({"subject": "s", "score": 1} | fields).encode()


@pytest.mark.parametrize(
    ("line", "cause", "field"),
    [
        (b"", "not_json", None),
        (b'{"subject": "s"', "not_json", None),
        (b"[1]", "not_json", None),
        (b'{"subject": "\xff", "score": 1}', "not_json", None),
        (b"[" * 100_000, "not_json", None),
        (b'{"score": 1}', "missing_field", "subject"),
        (raw(subject=""), "missing_field", "subject"),
        (raw(score=None), "missing_field", "score"),
        (raw(score=float("nan")), "invalid_field", "score"),
        (raw(score="nan"), "invalid_field", "score"),
        (raw(score="good"), "invalid_field", "score"),
        (raw(step=float("inf")), "invalid_field", "step"),
        (raw(step=-1), "invalid_field", "step"),
        (raw(subject="s" * 257), "invalid_field", "subject"),
        (raw(item=1.5), "invalid_field", "item"),
        (raw(skill=list("abcdefghi")), "invalid_field", "skill"),
        (raw(candidates=["q"] * 10_001), "invalid_field", "candidates"),
        (raw(score_type="points"), "invalid_field", "score_type"),
        (raw(length=1e12), "invalid_field", "length"),
        (raw(max_score=1e10), "invalid_field", "max_score"),
        (raw(time="yesterday"), "invalid_field", "time"),
        (raw(score=1.5), "out_of_range", "score"),
        (raw(score=0, min_score=1, max_score=5), "out_of_range", "score"),
        (raw(min_score=1), "out_of_range", "max_score"),
        (raw(time=1.7e12), "out_of_range", "time"),
        (raw(time="0001-01-01"), "out_of_range", "time"),
        (raw(note="x" * MAX_RESPONSE_BYTES), "too_large", None),
    ],
    ids=lambda value: str(value)[:60],
)
def test_a_rejection_names_its_cause_and_field_and_the_rest_go_on(line, cause, field):
    responses, faults = parse_responses([raw(), line, raw()])
    assert (len(responses), list(faults)) == (2, [1])
    rejection = faults[1].rejection("file:2", line)
    assert (rejection.cause, rejection.field, rejection.original) == (cause, field, line[:MAX_RESPONSE_BYTES])
    assert field is None or f"`{field}`" in rejection.message


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"subject": 7, "item": "007", "skill": [1, "a"]}, Response("7", 1, "007", skill=("1", "a"))),
        ({"score": "0.5", "item": "", "time": None, "unknown": {}}, Response("s", 0.5)),
        ({"score": False}, Response("s", 0)),
        ({"error": False}, Response("s", 1)),
        ({"error": 0}, Response("s", 1)),
        ({"error": 500, "score": None}, Response("s", error="500")),
        ({"time": "1970-01-01T02:00:00+01:00"}, Response("s", 1, time=3600)),
        ({"time": "3600.5"}, Response("s", 1, time=3600.5)),
    ],
)
def test_loose_spellings_are_taken(fields, expected):
    assert parse_response(raw(**fields)) == expected


VALUES = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=4)


@given(st.dictionaries(st.sampled_from(Response.__struct_fields__), VALUES | st.lists(VALUES), max_size=3))
def test_any_object_is_rejected_or_gives_a_finite_decision(fields):
    try:
        response = parse_response(raw(**fields))
    except InvalidResponseError as fault:
        assert fault.cause != "internal"
    else:
        assert abs(Engine().respond(response).theta) < 10


@pytest.mark.parametrize("key", ["maxScore", "MaxScore", "max-score", "MAX_SCORE", "Max Score"])
def test_a_field_may_be_spelt_as_its_column_may(key):
    response = parse_response(json.dumps({"subject": "s", "score": 1, key: 4}).encode())
    assert response == Response("s", 1, max_score=4)


def test_a_field_may_have_the_other_names_of_its_column():
    raw = (
        b'{"userId": 7, "correct": true, "question_id": "q", "timestamp": 60, "response_id": "r", "note": 1}'
    )
    assert parse_response(raw) == Response("7", 1, "q", id="r", time=60)


def test_another_name_whose_value_does_not_fit_the_field_is_ignored():
    raw = json.dumps({"subject": "s", "score": 1, "date": "Monday", "question": "Why? " * 100}).encode()
    assert parse_response(raw) == Response("s", 1)


def test_a_field_that_is_given_twice_must_agree():
    assert parse_response(b'{"subject": "s", "score": 1, "maxScore": 4, "max_score": 4}').max_score == 4
    with pytest.raises(
        InvalidResponseError, match="`max_score` is given twice, as 'maxScore' and 'max_score'"
    ):
        parse_response(b'{"subject": "s", "score": 1, "maxScore": 4, "max_score": 5}')


@pytest.mark.parametrize(
    ("given", "tags"),
    [
        (["a=1", 2], ("a=1", "2")),
        ("plain", ("plain",)),
        ({"a": 1, "b": ["x", "y"]}, ("a=1", "b=x", "b=y")),
        ({}, None),
    ],
)
def test_tags_are_a_list_a_word_or_an_object(given, tags):
    assert parse_response(json.dumps({"subject": "s", "score": 1, "tags": given}).encode()).tags == tags


def test_a_void_needs_an_id_and_no_score():
    assert parse_response(b'{"subject": "s", "id": "r", "void": true}').void
    with pytest.raises(InvalidResponseError, match="`id` is required"):
        parse_response(b'{"subject": "s", "void": true}')
