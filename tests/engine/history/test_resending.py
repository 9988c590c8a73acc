"""After a correction, a platform goes on sending its export, mended or not."""

import pytest

from ogive.streams import Engine, Response, load_settings
from ogive.streams.client.row_ids import RowIds
from tests.engine.history.worlds import DAY, START, abilities_in, games

MERGE = {"action": "merge", "where": {"subject": "dup"}, "into": "ada"}
RENAME = {"action": "rename", "where": {"item": "old"}, "to": "new"}


def send_file(engine, rows):
    ids = RowIds().of([Response(**row) for row in rows])
    decisions = engine.respond_many(row | {"id": name} for row, name in zip(rows, ids, strict=True))
    return [decision.status for decision in decisions]


def scores_of(engine, subject="ada"):
    kept = engine.responses(subject).responses
    assert engine.subject(subject).responses == len(kept)
    return sorted((each.item, each.score) for each in kept)


@pytest.mark.parametrize(("correction", "old"), [(MERGE, {"subject": "dup"}), (RENAME, {"item": "old"})])
def test_rows_without_ids_count_once_under_their_new_names(correction, old):
    rows = [{"subject": "ada", "item": "new", "score": score, "time": START} for score in (0, 1)]
    engine = Engine()
    send_file(engine, [row | old for row in rows])
    engine.correct(correction)
    assert scores_of(engine) == [("new", 0), ("new", 1)]
    tomorrow = rows[0] | {"time": START + DAY}
    assert send_file(engine, [*rows, tomorrow]) == ["repeat", "repeat", "new"]
    assert scores_of(engine) == [("new", 0), ("new", 0), ("new", 1)]


def test_two_items_that_were_answered_on_one_date_both_count_when_they_become_one():
    engine = Engine()
    send_file(
        engine, [{"subject": "ada", "item": item, "score": 1, "time": START} for item in ("old", "new")]
    )
    engine.correct(RENAME)
    assert scores_of(engine) == [("new", 1), ("new", 1)]


def test_a_merged_response_is_regraded_by_its_id_under_the_new_name():
    engine = Engine()
    engine.respond({"subject": "dup", "id": "1", "item": "essay", "score": 0, "time": START})
    engine.correct(MERGE)
    assert scores_of(engine) == [("essay", 0)]
    engine.respond({"subject": "ada", "id": "1", "item": "essay", "score": 1})
    assert scores_of(engine) == [("essay", 1)]


def test_merged_accounts_may_have_used_one_id_for_different_responses():
    engine = Engine()
    theirs = {"subject": "dup", "id": "1", "item": "q2", "score": 0}
    engine.respond_many([{"subject": "ada", "id": "1", "item": "q1", "score": 1}, theirs])
    engine.correct(MERGE)
    assert scores_of(engine) == [("q1", 1), ("q2", 0)]
    assert engine.respond(theirs | {"subject": "ada"}).status == "repeat"
    assert scores_of(engine) == [("q1", 1), ("q2", 0)]


def test_a_new_column_undoes_no_rescoring_and_a_mended_score_is_not_rescored_again():
    engine = Engine()
    row = {"subject": "ada", "id": "1", "item": "q7", "score": 0}
    engine.respond(row)
    engine.correct({"action": "rescore", "where": {"item": "q7"}, "scores": {0: 1, 1: 0}})
    for change in {"group": "7b"}, {"score": 1}:
        assert engine.respond(row | change).status == "replaced"
        assert scores_of(engine) == [("q7", 1)]


@pytest.mark.parametrize(
    ("change", "counts"), [({"time": START + DAY}, True), ({"revision": 1}, True), ({"group": "b"}, False)]
)
def test_a_voided_run_counts_again_once_it_is_run_again(change, counts):
    engine = Engine()
    row = {"subject": "ada", "id": "1", "item": "q1", "version": "v3", "score": 1, "time": START}
    engine.respond_many([row | {"id": "0", "version": "v2"}, row])
    engine.correct({"action": "void", "where": {"version": "v3"}})
    engine.respond(row | change)
    assert len(scores_of(engine)) == 1 + counts


def test_attempts_that_share_a_date_may_be_sorted_anew():
    engine = Engine()
    for scores in (0, 0, 1), (1, 0, 0), (0, 1, 0):
        statuses = send_file(
            engine, [{"subject": "ada", "item": "q", "score": each, "time": START} for each in scores]
        )
    assert statuses == ["repeat"] * 3
    assert scores_of(engine) == [("q", 0), ("q", 0), ("q", 1)]


def test_a_merge_takes_along_the_games_in_which_the_subject_was_the_opponent():
    rows = games()
    engine = Engine()
    for number, row in enumerate(rows):
        engine.respond(
            row | {side: "alias" for side in ("subject", "opponent") if row[side] == "p0" and number % 2}
        )
    record = engine.correct({"action": "merge", "where": {"subject": "alias"}, "into": "p0"})
    assert record.responses == sum("p0" in (row["subject"], row["opponent"]) for row in rows[1::2])
    clean = Engine()
    clean.respond_many(rows)
    assert abilities_in(engine, rows) == pytest.approx(abilities_in(clean, rows), abs=0.02)
    assert "alias" not in [each.subject for each in engine.leaderboard()]


@pytest.mark.parametrize("since", ["2026", "20260101"])
def test_a_year_is_not_taken_for_unix_seconds(since):
    with pytest.raises(ValueError, match="could be a date"):
        Engine().correct({"action": "void", "where": {"since": since}})


def test_an_undo_says_that_it_cannot_reach_what_was_folded():
    engine = Engine(settings=load_settings(history_limit=100))
    engine.respond_many([{"subject": "ada", "score": 1, "session": "x"}] * 8)
    record = engine.correct({"action": "void", "where": {"session": "x"}})
    for _ in range(8):
        engine.respond_many([{"subject": "ada", "score": 1}] * 25)
    assert "stay corrected" in engine.undo(record.id).note
