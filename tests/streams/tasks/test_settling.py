"""Settled results depend on the responses alone: not on their order, batches, workers or corrections."""

import random
import secrets

import pytest
from pytest import approx

from ogive.streams import Bank, Engine
from ogive.streams.files import format_bank
from tests.engine.history.worlds import (
    BANK,
    DAY,
    ITEMS,
    START,
    abilities_in,
    eval_runs,
    firing,
    games,
    judged,
    learners,
)
from tests.streams.harness import Service, settle


def by_subject(rows):
    """All subjects answer at the same moments, and are listed in the order that settles such ties."""
    tied = [row | {"time": row["time"] // 40 * 40} for row in rows]
    return sorted(tied, key=lambda row: (row["time"], row["subject"]))


def spaced(rows):
    """No two at one time, since among a subject's own the order of arrival decides."""
    return [row | {"time": row["time"] + number / 1000} for number, row in enumerate(rows)]


WORLDS = {
    "learners": by_subject(learners(subjects=40, days=10)),
    "eval runs": eval_runs(abilities=(1.0, 1.0, 1.0, -1.0, -1.0))[:801],  # the last row ends the run before
    "judged": spaced(judged(outputs=300)),
    "games": games(),
}


@pytest.fixture(scope="module", params=["embedded", "kafka"])
def worker(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("settling")
    settings = {"settle_after_seconds": 0.3}
    if request.param == "embedded":
        with Service(folder, **settings) as service:
            yield service.start()
    else:
        with Service(
            folder, *map(request.getfixturevalue, ("kafka_hosts", "redis_url")), **settings
        ) as service:
            yield service.start_two()[0]


@pytest.fixture
def scale():
    return f"t{secrets.token_hex(4)}"


def send(worker, scale, rows):
    worker.client.send_many(row | {"scale": scale} for row in rows)


def assert_as_in_one_pass(worker, scale, rows, bank=None):
    engine = Engine(bank)
    engine.respond_many(rows)
    alerts = engine.finish()
    settle(worker, scale)
    assert abilities_in(worker.client, rows, scale) == approx(abilities_in(engine, rows), abs=0.02)
    assert firing(worker.client.alerts(scale)) == firing(alerts)


@pytest.mark.parametrize("world", WORLDS)
def test_shuffled_responses_settle_as_sorted_ones(worker, scale, world):
    rows = WORLDS[world]
    send(worker, scale, random.Random(0).sample(rows, len(rows)))
    assert_as_in_one_pass(worker, scale, rows)


def test_a_rescoring_settles_as_a_clean_history_where_items_are_learned(worker, scale):
    rows = WORLDS["learners"]
    send(worker, scale, [row | {"score": 1 - row["score"]} if row["item"] == "q3" else row for row in rows])
    worker.client.correct({"action": "rescore", "where": {"item": "q3"}, "scores": {0: 1, 1: 0}}, scale)
    assert_as_in_one_pass(worker, scale, rows)


def test_a_bank_holds_for_older_responses_that_are_sent_after_it(worker, scale):
    rows = WORLDS["learners"][:600]
    send(worker, scale, rows[-5:])
    settle(worker, scale)
    worker.client.load_bank(format_bank(BANK), scale)
    send(worker, scale, rows[:-5])
    assert_as_in_one_pass(worker, scale, rows, BANK)


def test_an_item_that_a_new_bank_has_mended_stays_mended(worker, scale):
    """Against the new bank, the item's first responses would look like a change."""
    rows = by_subject(learners(subjects=400, days=6))
    hardest = ITEMS[-1]
    leaked = [
        row | {"score": 1} if row["item"] == hardest and row["session"] >= "day2" else row for row in rows
    ]
    worker.client.load_bank(format_bank(BANK), scale)
    send(worker, scale, leaked[:20_000])
    settle(worker, scale)
    (alert,) = worker.client.alerts(scale, name=hardest, status="firing")

    worker.client.load_bank(format_bank(Bank.of(ITEMS, b=[*BANK.b[:-1], -4.0], skills=BANK.skills)), scale)
    send(worker, scale, leaked[20_000:])
    settle(worker, scale)
    statuses = {each.id: each.status for each in worker.client.alerts(scale, name=hardest)}
    assert statuses[alert.id] == "resolved"
    assert "firing" not in statuses.values()


def test_an_accepted_fall_and_a_later_one_stay_two_alerts(worker, scale):
    def spell(start, share):
        scores = [int(share * (turn + 1)) - int(share * turn) for turn in range(500)]
        return [
            {"subject": "m", "score": score, "time": START + start * DAY + turn}
            for turn, score in enumerate(scores)
        ]

    send(worker, scale, spell(0, 0.95) + spell(1, 0.6))
    settle(worker, scale)
    (first,) = worker.client.alerts(scale)
    worker.client.accept(first.id)
    send(worker, scale, spell(2, 0.15))
    settle(worker, scale)
    found = [(alert.id == first.id, alert.status) for alert in worker.client.alerts(scale)]
    assert sorted(found) == [(False, "firing"), (True, "accepted")]


def test_a_test_under_way_keeps_the_item_that_it_was_given(worker, scale):
    worker.client.load_bank(format_bank(BANK), scale)
    answer = {"subject": "ada", "scale": scale, "item": "q20", "score": 1, "candidates": ["q1"]}
    assert worker.client.send(answer).next_item == "q1"
    settle(worker, scale)
    assert worker.client.next("ada", scale).next_item == "q1"
