"""A corrected history gives the results of one that was right from the start."""

import numpy as np
import pytest
from pytest import approx

from ogive.streams import Bank, Engine
from tests.engine.history.worlds import (
    BANK,
    DAY,
    DIFFICULTIES,
    ITEMS,
    START,
    abilities_in,
    eval_runs,
    firing,
    games,
    judged,
    learners,
)

TOLERANCE = 0.02  # logits
WORLDS = {
    "learners with a bank": (learners, BANK),
    "learners with no bank": (learners, None),
    "eval runs": (eval_runs, None),
    "judged": (judged, None),
    "pairs": (games, None),
    "tutored": (lambda: [row | {"tutor": "bot"} if n % 3 else row for n, row in enumerate(learners())], BANK),
}


def fed(rows, bank=None):
    engine = Engine(bank)
    engine.respond_many(rows)
    return engine


def assert_same(engine, clean_rows, bank=None):
    clean = fed(clean_rows, bank)
    assert abilities_in(engine, clean_rows) == approx(abilities_in(clean, clean_rows), abs=TOLERANCE)
    assert firing(engine.finish()) == firing(clean.finish())
    items = [dict(zip(each.bank().items, each.bank().b, strict=True)) for each in (engine, clean)]
    assert items[0] == approx(items[1], abs=TOLERANCE)
    severities = [[judge.severity.value for judge in each.judges()] for each in (engine, clean)]
    assert severities[0] == approx(severities[1], abs=TOLERANCE)
    assert engine.scale().subjects == clean.scale().subjects


@pytest.mark.parametrize("world", WORLDS)
def test_replacing_and_voiding_by_id(world):
    make, bank = WORLDS[world]
    rows = make()
    random = np.random.default_rng(1)
    wrong, void = np.split(random.choice(len(rows), 60, replace=False), [40])
    engine = fed(
        [row | {"score": 1 - row["score"]} if n in wrong else row for n, row in enumerate(rows)], bank
    )
    assert {each.status for each in engine.respond_many(rows[n] for n in wrong)} == {"replaced"}
    voids = [{"subject": rows[n]["subject"], "id": rows[n]["id"], "void": True} for n in void]
    assert {each.status for each in engine.respond_many(voids)} == {"voided"}
    assert_same(engine, [row for n, row in enumerate(rows) if n not in void], bank)


@pytest.mark.parametrize("bank", [BANK, None], ids=["bank", "learned"])
@pytest.mark.parametrize("change", [{"scores": {0: 1, 1: 0}}, {"choice": "A"}], ids=["map", "choice"])
def test_rescoring_an_item_for_everyone_and_undoing_it(bank, change):
    rows = learners()
    miskeyed = [row | {"score": 1 - row["score"]} if row["item"] == "q7" else row for row in rows]
    engine = fed(miskeyed, bank)
    record = engine.correct({"action": "rescore", "where": {"item": "q7"}, **change})
    assert record.responses == sum(row["item"] == "q7" for row in rows)
    assert_same(engine, rows, bank)
    engine.undo(record.id)
    assert_same(engine, miskeyed, bank)


@pytest.mark.parametrize(
    ("where", "is_chosen"),
    [
        (
            {"subject": "s4", "session": "day2"},
            lambda row: (row["subject"], row["session"]) == ("s4", "day2"),
        ),
        ({"item": "q3"}, lambda row: row["item"] == "q3"),
        (
            {"skill": "ratios", "subject": "s1"},
            lambda row: (row["skill"], row["subject"]) == ("ratios", "s1"),
        ),
        ({"id": "r77"}, lambda row: row["id"] == "r77"),
        ({"tag": "room=2"}, lambda row: row["tags"]["room"] == 2),
        ({"since": START + DAY, "until": "2023-11-16T22:13:20Z"}, lambda row: row["session"] == "day1"),
    ],
)
def test_voiding_by_a_filter(where, is_chosen):
    rows = [row | {"tags": {"room": number % 7}} for number, row in enumerate(learners())]
    engine = fed(rows, BANK)
    before = abilities_in(engine, rows)
    counted = engine.correct({"action": "void", "where": where, "dry_run": True})
    assert (counted.id, counted.responses) == (None, sum(map(is_chosen, rows)))
    assert (abilities_in(engine, rows), engine.corrections()) == (before, [])
    assert engine.correct({"action": "void", "where": where}).responses == counted.responses
    assert_same(engine, [row for row in rows if not is_chosen(row)], BANK)


def test_a_correction_leaves_later_responses_alone():
    engine = fed([{"subject": "ada", "item": "q1", "score": 0}])
    engine.correct({"action": "rescore", "where": {"item": "q1"}, "scores": {0: 1}})
    engine.respond({"subject": "ada", "item": "q1", "score": 0})
    assert [each.score for each in engine.responses("ada").responses] == [1, 0]


def test_a_response_that_is_graded_again_after_a_rescoring_keeps_its_new_grade():
    engine = fed([{"subject": "ada", "item": "q1", "score": 0, "id": "a"}])
    engine.correct({"action": "rescore", "where": {"item": "q1"}, "scores": {0: 1, 1: 0}})
    assert engine.respond({"subject": "ada", "item": "q1", "score": 1, "id": "a"}).status == "replaced"
    assert [each.score for each in engine.responses("ada").responses] == [1]


def test_merging_two_subjects_and_undoing_it():
    rows = learners()
    split = [
        row | {"subject": "twin"} if row["subject"] == "s3" and row["session"] > "day2" else row
        for row in rows
    ]
    engine = fed(split, BANK)
    record = engine.correct({"action": "merge", "where": {"subject": "twin"}, "into": "s3"})
    assert record.responses == 30
    assert_same(engine, rows, BANK)
    with pytest.raises(KeyError):
        engine.subject("twin")

    # The platform's next export has them all under the one name, or still under both.
    assert {each.status for each in engine.respond_many([*rows, *split])} == {"repeat"}
    assert engine.responses("s3").total == engine.subject("s3").responses == 60

    fresh = fed(split, BANK)
    fresh.undo(fresh.correct({"action": "merge", "where": {"subject": "twin"}, "into": "new"}).id)
    assert_same(fresh, split, BANK)


def test_renaming_a_skill_in_the_bank_and_in_the_responses():
    rows = learners()
    engine = fed([row | {"skill": None} if n % 2 else row for n, row in enumerate(rows)], BANK)
    record = engine.correct({"action": "rename", "where": {"skill": "sums"}, "to": "Addition"})
    assert record.responses == sum(row["skill"] == "sums" for row in rows)
    skills = [("Addition",) if names == ("sums",) else names for names in BANK.skills]
    renamed = [row | {"skill": "Addition"} if row["skill"] == "sums" else row for row in rows]
    assert_same(engine, renamed, Bank.of(ITEMS, b=DIFFICULTIES, skills=skills))


@pytest.mark.parametrize("has_bank", [True, False])
def test_renaming_an_item(has_bank):
    rows = learners()
    engine = fed(rows, BANK if has_bank else None)
    engine.correct({"action": "rename", "where": {"item": "q5"}, "to": "Q5b"})
    bank = Bank.of(["Q5b" if item == "q5" else item for item in ITEMS], b=DIFFICULTIES, skills=BANK.skills)
    assert_same(
        engine,
        [row | {"item": "Q5b"} if row["item"] == "q5" else row for row in rows],
        bank if has_bank else None,
    )


def test_the_alert_of_a_bad_run_is_withdrawn_and_comes_back_with_an_undo():
    rows = eval_runs(abilities=(1.0, 1.0, -1.0))
    engine = fed(rows)
    (alert,) = engine.finish()
    record = engine.correct({"action": "void", "where": {"version": "v2"}})
    assert [(each.id, each.status) for each in engine.alerts] == [(alert.id, "withdrawn")]
    assert engine.alerts[0].message.startswith("Withdrawn, since")
    engine.undo(record.id)
    assert engine.alerts == [alert]


def test_an_alert_that_the_correction_does_not_touch_keeps_its_id_and_its_acceptance():
    engine = fed(eval_runs(abilities=(1.0, 1.0, -1.0)))
    accepted = engine.accept(engine.finish()[0].id)
    engine.correct({"action": "void", "where": {"version": "v0", "until": START + 20}})
    assert [(each.id, each.status) for each in engine.alerts] == [(accepted.id, "accepted")]


def test_a_judges_alert_is_withdrawn_with_its_grades():
    engine = fed(judged(harsher_from=200))
    assert ("judge", "strict") in [each[:2] for each in firing(engine.finish())]
    engine.correct({"action": "void", "where": {"judge": "strict", "since": START + 3600 * 200}})
    assert {each.status for each in engine.finish()} == {"withdrawn"}


def test_a_correction_raises_the_alert_that_wrong_scores_hid():
    rows = eval_runs(abilities=(1.0, 1.0, -1.0))
    engine = fed(eval_runs(abilities=(1.0, 1.0, 1.0)))
    assert engine.finish() == []
    engine.respond_many(rows)
    assert firing(engine.alerts) == [("subject", "model", "regression", "rerun")]


@pytest.mark.parametrize(
    ("correction", "problem"),
    [
        ({"action": "void", "where": {}}, "`where` is empty"),
        ({"action": "void", "where": {"sesion": "x"}}, "unknown field `sesion`"),
        ({"action": "void", "where": {"item": "q1"}, "dryRun": True}, "unknown field `dryRun`"),
        ({"action": "void", "where": {"item": "q1"}, "into": "x"}, "takes no `into`"),
        ({"action": "void", "where": {"since": "soon"}}, "`since` 'soon' is neither"),
        ({"action": "delete", "where": {"item": "q1"}}, "Invalid enum value 'delete'"),
        ({"action": "rescore", "where": {"subject": "ada"}, "scores": {0: 1}}, "needs `where.item`"),
        ({"action": "rescore", "where": {"item": "q1"}, "scores": {"x": 1}}, "maps each old score"),
        ({"action": "rescore", "where": {"item": "q1"}, "scores": {1: 4}}, "4 is outside 0 to 1"),
        ({"action": "merge", "where": {"subject": "ada"}, "into": "ada"}, "the subject itself"),
        (
            {"action": "rename", "where": {"item": "q1", "subject": "ada"}, "to": "x"},
            "only `item` or `skill`",
        ),
    ],
)
def test_a_faulty_correction_names_its_fault_and_changes_nothing(correction, problem):
    engine = fed([{"subject": "ada", "item": "q1", "score": 1}])
    with pytest.raises(ValueError, match=problem):
        engine.correct(correction)
    assert engine.corrections() == []


def test_a_correction_with_an_id_applies_once():
    engine = fed([{"subject": "ada", "item": "q1", "score": 0}])
    flip = {"action": "rescore", "where": {"item": "q1"}, "scores": {0: 1, 1: 0}, "id": "regrade"}
    assert engine.correct(flip) == engine.correct(flip)
    assert engine.responses("ada").responses[0].score == 1
    with pytest.raises(ValueError, match="another correction has the id 'regrade'"):
        engine.correct(flip | {"scores": {0: 1}})
