"""What is kept of a response, and what a known id means."""

import uuid

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ogive.engine.history.whole_files import resolve_ids
from ogive.schema.response_columns import ResponseColumns
from ogive.streams import Engine, Response, load_settings
from tests.engine.history.worlds import BANK, abilities_in, learners

FULL = {
    "score": 3.25,
    "item": 'q"7",\n',
    "scale": 'é,"scale":"x"',
    "time": 1_700_000_000.123456,
    "skill": ("a", "b"),
    "min_score": -1.0,
    "max_score": 4.0,
    "score_type": "fraction",
    "version": "v2",
    "step": 1e17,
    "session": "monday",
    "feedback": "hint",
    "candidates": ("q8", "q9"),
    "judge": "judge",
    "judge_version": "2",
    "output": "o1",
    "opponent": "bo",
    "tutor": "bot",
    "family": "f",
    "judge_family": "g",
    "length": 120.0,
    "opponent_length": 80.0,
    "lower_is_better": True,
    "tags": ("language=ko", "paid"),
    "group": "7b",
    "cluster": "passage 2",
    "link": "https://traces.example/1?a=b",
    "seconds": 4.5,
    "choice": "C",
    "mode": "quiz",
    "parent": "v1",
    "revision": 3,
    "error": "timeout",
}


def sent_again(kept):
    return Response(**{field: getattr(kept, field) for field in Response.__struct_fields__})


@pytest.mark.parametrize("make_id", [str, lambda number: str(uuid.UUID(int=number))], ids=["text", "uuid"])
def test_every_field_comes_back_from_blocks_and_from_the_tail(make_id):
    assert FULL.keys() | {"subject", "id", "void"} == set(Response.__struct_fields__)
    subject = 'a",'
    plain = {"score": 1.0, "scale": FULL["scale"], "skill": "c", "feedback": False}
    sent = [Response(subject, id=make_id(n), **(plain if n % 3 else FULL)) for n in range(70)]
    engine = Engine()
    for response in sent:
        engine.respond(response)
    assert list(map(sent_again, engine.responses(subject, FULL["scale"]).responses)) == sent
    assert {each.status for each in engine.respond_many(sent)} == {"repeat"}


def test_a_history_is_paged_and_filtered():
    rows = learners()
    engine = Engine(BANK)
    engine.respond_many(rows)
    wanted = [row["id"] for row in rows if (row["subject"], row["skill"]) == ("s2", "sums")]
    page = engine.responses("s2", skill="sums", offset=3, limit=5)
    assert (page.total, [each.id for each in page.responses]) == (len(wanted), wanted[3:8])


@pytest.mark.parametrize(
    ("sendings", "statuses", "score"),
    [
        ([{"score": 0}, {"score": 0}], "new repeat", 0),
        ([{"error": "pending"}, {"score": 1}], "new replaced", 1),
        ([{"score": 0}, {"score": 1}, {"score": 0}], "new replaced repeat", 1),
        ([{"score": 0}, {"score": 1}, {"score": 0, "revision": 1}], "new replaced replaced", 0),
        ([{"score": 0, "revision": 2}, {"score": 1, "revision": 1}], "new repeat", 0),
        ([{"score": 0}, {"void": True}, {"score": 0}, {"void": True}], "new voided repeat repeat", None),
        ([{"score": 0}, {"void": True}, {"score": 1}], "new voided voided", None),
        ([{"score": 0}, {"void": True}, {"score": 1, "revision": 1}], "new voided replaced", 1),
        ([{"void": True}, {"score": 1}], "voided voided", None),
        (
            [
                {"score": 1, "skill": "a", "tags": ["x", "y"]},
                {"score": 1, "skill": ["a"], "tags": ["y", "x"]},
            ],
            "new repeat",
            1,
        ),
    ],
)
@pytest.mark.parametrize("together", [False, True])
def test_what_a_known_id_means(sendings, statuses, score, together):
    engine = Engine()
    engine.respond({"subject": "ada", "score": 0.5})
    responses = [{"subject": "ada", "id": "r", **fields} for fields in sendings]
    decisions = engine.respond_many(responses) if together else list(map(engine.respond, responses))
    assert [each.status for each in decisions] == statuses.split()
    scores = [each.score for each in engine.responses("ada", id="r").responses]
    assert scores == ([] if score is None else [score])
    assert (engine.subject("ada").responses, engine.subject("ada").errors) == (1 + len(scores), 0)


def test_the_decision_of_a_replacement_has_the_new_ability():
    engine = Engine(BANK)
    engine.respond_many({"subject": "ada", "item": "q20", "score": 0, "id": name} for name in "ab")
    clean = Engine(BANK).respond_many({"subject": "ada", "item": "q20", "score": score} for score in (1, 0))
    replaced = engine.respond({"subject": "ada", "item": "q20", "score": 1, "id": "a"})
    assert replaced.theta == pytest.approx(clean[-1].theta, abs=0.02)


def test_a_void_frees_no_sequence_number():
    engine = Engine()
    engine.respond_many({"subject": "ada", "score": 1, "id": name} for name in "ab")
    engine.respond({"subject": "ada", "id": "b", "void": True})
    assert engine.respond({"subject": "ada", "score": 1}).sequence == 3
    assert engine.subject("ada").responses == 2


SENDINGS = st.lists(
    st.builds(
        lambda subject, name, score, revision: Response(
            subject, score, id=name, revision=revision, void=score is None
        ),
        st.sampled_from("ab"),
        st.sampled_from("xyz"),
        st.sampled_from([0.0, 0.5, 1.0, None]),
        st.sampled_from([None, None, 1, 2]),
    ),
    min_size=1,
    max_size=40,
)


@settings(max_examples=25)
@given(SENDINGS)
def test_a_file_and_a_stream_resolve_ids_alike(sendings):
    engine = Engine()
    engine.respond_many([Response("a", 1), Response("b", 1), *sendings])
    streamed = [
        (each.subject, each.id, each.score) for name in "ab" for each in engine.responses(name).responses[1:]
    ]
    contents, is_idle = resolve_ids(ResponseColumns.of(sendings))
    counted = [sendings[row] for row in contents[~is_idle]]
    assert sorted((each.subject, each.id, each.score) for each in counted) == sorted(streamed)


def test_a_long_history_is_folded_and_says_what_it_cannot_change():
    rows = [row | {"feedback": False} for row in learners(subjects=1, days=40)]
    engine = Engine(BANK, settings=load_settings(history_limit=100))
    unbounded = Engine(BANK)
    for row in rows:
        engine.respond(row)
        unbounded.respond(row)
    page = engine.responses("s0")
    assert page.total <= 125 and page.total + page.summarised == engine.subject("s0").responses == 400

    old = engine.respond(msgspec.convert(rows[0] | {"score": 1 - rows[0]["score"]}, Response))
    assert (old.status, old.sequence) == ("repeat", 400) and "only a summary" in old.note
    recent = {"action": "void", "where": {"session": "day39"}}
    record = engine.correct(recent)
    assert (record.responses, record.summarised) == (10, page.summarised) and "cannot change" in record.note
    unbounded.correct(recent)
    assert abilities_in(engine, rows) == pytest.approx(abilities_in(unbounded, rows), abs=0.02)
    assert engine.scale().responses == 390
    assert engine.correct({"action": "void", "where": {"since": rows[-15]["time"]}}).summarised == 0
