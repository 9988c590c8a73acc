"""What `Engine` takes and refuses."""

from types import MappingProxyType

import numpy as np
import pytest

from ogive.models.bank import Bank
from ogive.schema.settings import load_settings
from ogive.streams import Engine, Response
from tests.sittings import bank_of, random_log

GOOD = {"subject": "s", "item": "1", "score": 1}


def test_a_read_makes_no_scale():
    engine = Engine()
    for read in (engine.judges, engine.tutors, engine.leaderboard, engine.bank):
        with pytest.raises(KeyError, match="no scale 'typo'"):
            read("typo")
    assert not engine.processors


def test_a_judged_scale_is_measured_alike_beside_another():
    def grades(scale, count):
        return [
            Response(f"m{n % 5}", n % 7 / 6, f"q{n}", scale, time=n, judge=f"j{n % 3}") for n in range(count)
        ]

    (busy := Engine()).respond_many(grades("other", 100))
    busy.processor("other").scale.joint_model.solved_at = 100_000
    assert busy.respond_many(grades("own", 300)) == Engine().respond_many(grades("own", 300))


def test_one_batch_equals_one_response_at_a_time_and_scales_share_nothing():
    log = random_log(bank_of(40), [0.0, 1.0], 30)
    mixed = [each for one in log for each in (one, Response(one.subject, 0, one.item, "other"))]
    engine = Engine(bank_of(40))
    assert Engine(bank_of(40)).respond_many(mixed)[::2] == [engine.respond(each) for each in log]


def test_a_repeated_id_counts_once_and_gets_the_current_decision():
    first, second, repeat = Engine(bank_of(9)).respond_many(
        [GOOD | {"id": "a"}, GOOD | {"id": "b", "item": "2"}, GOOD | {"id": "a"}]
    )
    assert (first.sequence, repeat.sequence, repeat.id) == (1, 2, "a")
    assert (repeat.theta, repeat.next_item) == (second.theta, second.next_item)


def test_numpy_values_numbers_as_names_and_any_mapping_are_taken():
    engine = Engine(bank_of(9))
    loose = {"subject": 7, "item": np.int64(1), "score": np.True_, "candidates": np.array([2, 3])}
    plain = Response("7", 1, "1", candidates=("2", "3"))
    assert engine.respond(MappingProxyType(loose)) == Engine(bank_of(9)).respond(plain)
    assert engine.next(7, candidates={4}).sequence == 1


@pytest.mark.parametrize(
    ("responses", "message"),
    [
        (GOOD, "a list of responses, not a dict"),
        (Response("s", 1), "a list of responses, not a Response"),
        (None, "a list of responses, not a NoneType"),
        ([GOOD, "text"], "response 1: a response must be a JSON object"),
        ([GOOD, GOOD | {"score": 2}], "response 1: `score` 2 is outside"),
        ([GOOD, GOOD | {"score": float("nan")}], "response 1: `score` is required"),
        ([GOOD, GOOD | {"item": object()}], "response 1: .*object"),
    ],
)
def test_a_bad_batch_is_explained_and_none_of_it_is_taken(responses, message):
    engine = Engine()
    with pytest.raises(ValueError, match=message):
        engine.respond_many(responses)
    with pytest.raises(KeyError, match="no subject 's'"):
        engine.subject("s")


@pytest.mark.parametrize(
    "wrong", [{"subject": None}, {"subject": 1.5}, {"scale": ["a"]}, {"session": {}}, {"candidates": "abc"}]
)
def test_a_bad_query_names_its_argument(wrong):
    with pytest.raises(ValueError, match=f"`{next(iter(wrong))}`"):
        Engine().next(**{"subject": "s"} | wrong)


@pytest.mark.parametrize(
    ("bank", "message"),
    [
        (["q"], "must be a Bank"),
        (Bank.of([1, 2]), "item 1 is not named by text"),
        (Bank.of(["p", "q", "q"]), "'q' is listed twice"),
        (Bank.of(["p", "q"], b=[0, np.inf]), "'q' has a difficulty beyond"),
        (Bank.of(["q"], thresholds=[[1, 0]]), "thresholds out of order"),
        (Bank.of(["q"], guess=0.6, slip=0.5), "sum below 1"),
        (Bank.of(["q"], skills=[tuple("abcdefghi")]), "over 8 skills"),
        (Bank.of(["q"], thresholds=[np.arange(16)]), "over 15 thresholds"),
    ],
)
def test_a_bad_bank_is_refused(bank, message):
    for load in (Engine, Engine().load_bank):
        with pytest.raises(ValueError, match=message):
            load(bank)


def test_no_keyword_is_passed_over():
    with pytest.raises(ValueError, match=r"max_item`: no such setting"):
        Engine(max_item=3)
    with pytest.raises(ValueError, match="`max_items` cannot be given beside"):
        Engine(settings=load_settings(), max_items=3)
