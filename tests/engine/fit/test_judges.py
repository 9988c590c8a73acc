"""Judges and attribution in the engine, against simulated truth."""

import numpy as np
import pytest
from msgspec.structs import replace

from benchmarks.coupled_worlds import CASES, START, Judging, feed, measure, rise
from ogive.engine.engine import Engine
from ogive.engine.step import facet_batch
from ogive.schema.events import Response
from ogive.state.scale.joint_model import OTHERS, JointEvidence
from ogive.state.scale.scale import Scale


def named(engine):
    return sorted(alert.name for alert in engine.alerts)


def firing(engine):
    return sorted(alert.name for alert in engine.alerts if alert.status == "firing")


def small(seed, **sizes):
    return Judging(seed, **{"outputs": 4000, "models": 4, "items": 100, "graded": True, **sizes})


@pytest.mark.parametrize("case", CASES)
def test_exactly_those_who_changed_are_named(case):
    world = Judging(1)
    changed = world.change(case)
    engine = measure(world.responses())
    assert named(engine) == sorted(changed)
    for alert in engine.alerts:
        assert alert.kind == ("drift" if alert.role == "judge" else "regression")
        assert abs(alert.change) == pytest.approx(0.8, abs=0.35)
        assert 4000 < alert.since_sequence < 8000 and alert.sequence > 6900
    errors, deviations = world.errors(engine)
    assert errors.std() < 0.15
    assert (abs(errors) < 1.96 * deviations).mean() > 0.8


def test_a_tightening_annotator_does_not_hide_an_improving_model():
    world = small(2)
    world.severities[0] += 0.8 * rise(world.outputs, ramp=True)
    world.abilities[1] += 0.8 * rise(world.outputs, ramp=True)
    alerts = measure(world.responses()).alerts
    assert sorted((a.name, a.kind, a.change > 0) for a in alerts) == [
        ("j0", "drift", True),
        ("m1", "improvement", True),
    ]


def test_a_change_that_is_undone_resolves_its_alert_and_raises_no_other():
    world = small(3)
    world.abilities[1, 1500:2600] -= 0.8
    world.severities[2, 1000:2200] += 0.8
    engine = measure(world.responses())
    assert (named(engine), firing(engine)) == (["j2", "m1"], [])


def test_the_reference_judge_is_the_zero_and_never_changes():
    world = small(4)
    world.severities[1:] += 0.8 * rise(world.outputs)  # alone, that would look like a more lenient j0
    engine = measure(world.responses(), reference_judge="j0")
    assert firing(engine) == ["j1", "j2"]
    assert engine.judges()[0].severity.value == pytest.approx(0, abs=0.01)


@pytest.mark.parametrize("case", ["judge", "all"])
def test_one_judge_is_ambiguous_until_it_grades_old_outputs_again(case):
    world = small(5, judges=1)
    changed = world.change(case)
    engine = measure(world.responses())
    (alert,) = engine.alerts
    assert alert.basis == "ambiguous"
    assert alert.low < 0 < 0.8 < alert.high
    outputs = np.array([int(name.partition(": o")[2]) for name in alert.items])
    assert len(outputs) >= 40
    assert outputs.max() < world.outputs / 2

    feed(engine, world.grades(outputs, 0 * outputs, np.full(len(outputs), world.outputs - 1)))
    assert firing(engine) == sorted(changed)
    assert all(alert.basis == "joint" for alert in engine.alerts if alert.status == "firing")


@pytest.mark.parametrize(("case", "expected"), [("judge", ["j0"]), ("all", ["m1", "m2", "m3"])])
def test_an_anchor_tells_a_lone_judge_from_the_subjects(case, expected):
    world = small(6, judges=1)
    world.change(case)
    world.abilities[0] = world.abilities[0, 0]
    engine = measure(world.responses(), anchors=["m0"])
    assert firing(engine) == expected
    assert all(alert.basis == "joint" for alert in engine.alerts if alert.status == "firing")


@pytest.mark.parametrize("judges", [1, 3])
def test_a_new_version_of_a_judge_is_a_known_change(judges):
    world = small(7, judges=judges)
    world.change("judge")
    halfway = START + 150 * world.outputs
    responses = [
        replace(r, judge_version="new" if r.time >= halfway else "old") if r.judge == "j0" else r
        for r in world.responses()
    ]
    (alert,) = measure(responses).alerts
    assert (alert.name, alert.version) == ("j0", "new")
    assert alert.change == pytest.approx(0.8, abs=0.3)


def test_length_bias_and_self_preference_are_found_and_taken_out():
    world = small(8)
    world.length_biases[0], world.interactions[1, 2] = 0.5, 0.6
    responses = [
        replace(r, family=r.subject, judge_family="m2" if r.judge == "j1" else None)
        for r in world.responses()
    ]
    engine = measure(responses)
    judges = engine.judges()
    per_doubling = 0.5 * np.log(2)
    assert [judge.length_bias.value for judge in judges] == pytest.approx([per_doubling, 0, 0], abs=0.1)
    assert judges[1].self_preference.value == pytest.approx(0.6, abs=0.25)
    assert judges[0].self_preference is None
    assert world.errors(engine)[0].std() < 0.08
    assert named(engine) == []


def test_judges_that_use_the_scale_differently_are_not_blamed_when_every_model_falls():
    world = small(9)
    world.slopes[:] = 0.6, 1.0, 1.4
    world.abilities += 1.0
    changed = world.change("all")
    engine = measure(world.responses())
    assert named(engine) == sorted(changed)
    assert [judge.scale_use.value for judge in engine.judges()] == pytest.approx(world.slopes, abs=0.15)


@pytest.mark.parametrize("order", ["judge", "subject", "item"])
def test_a_sorted_file_of_judges_with_interactions_raises_nothing(order):
    world = small(10, models=8, items=25 if order == "item" else 300)
    world.slopes[:], world.interactions[:] = (
        (1.3, 0.5, 1.0),
        world.random.normal(0, 0.3, world.interactions.shape),
    )
    world.luck += world.random.normal(0, 0.6, (world.models, world.items))[world.authors, world.prompts]
    responses = sorted((replace(r, time=None) for r in world.responses()), key=lambda r: getattr(r, order))
    engine = measure(responses)
    assert named(engine) == []
    found = {row.subject: row.ability.value for row in engine.leaderboard()}
    assert np.corrcoef([found[f"m{model}"] for model in range(8)], world.abilities[:, 0])[0, 1] > 0.9


@pytest.mark.parametrize("is_sorted", [False, True])
def test_a_subjects_skills_neither_hide_its_level_nor_pass_for_a_change(is_sorted):
    world = small(17, models=8, twice=1.0)
    strengths = world.random.normal(0, 0.5, (8, 4))
    world.luck += (strengths - strengths.mean(axis=1, keepdims=True))[world.authors, world.prompts % 4]
    responses = [replace(r, time=None, skill=f"k{int(r.item[1:]) % 4}") for r in world.responses()]
    engine = measure(sorted(responses, key=lambda r: r.skill) if is_sorted else responses)
    assert named(engine) == []
    if not is_sorted:
        errors = [engine.next(f"m{model}").theta for model in range(8)] - world.abilities[:, 0]
        assert errors.std() < 0.1


def test_steps_are_the_axis_where_there_are_no_times():
    world = small(11)
    world.change("model")
    engine = measure(
        [replace(r, time=None, step=1000 * ((r.time - START) // 60_000)) for r in world.responses()]
    )
    (alert,) = engine.alerts
    assert (alert.name, alert.time) == ("m1", None)
    assert 10_000 <= alert.step <= 13_000
    assert engine.trajectory("m1").axis == "step"


def test_further_grades_of_one_output_are_not_independent_evidence():
    world = small(12, outputs=600, items=0, judges=4)
    outputs = np.repeat(np.arange(600), 4)
    linked = world.grades(outputs, np.arange(2400) % 4, outputs)
    four, one = (
        np.mean([row.ability.high - row.ability.low for row in measure(responses).leaderboard()])
        for responses in (linked, [r for n, r in enumerate(linked) if n % 4 == n // 4 % 4])
    )
    assert 0.7 * one < four < one  # independent grades would halve it


def test_a_second_grade_is_asked_for_while_a_judge_is_little_known():
    engine = measure(small(13).responses())
    grade = {"subject": "m0", "score": 0.5, "time": START + 300 * 4000}
    known, new = engine.respond({**grade, "judge": "j0"}), engine.respond({**grade, "judge": "newcomer"})
    assert (known.second_grade, new.second_grade) == (False, True)
    assert known.next_judge in {"j1", "j2"}
    assert new.next_judge in {"j0", "j1", "j2"}


def test_one_large_batch_is_solved_as_often_as_a_replay():
    world = small(14)
    world.change("both")
    responses, engine = world.responses(), Engine(selects=False)
    decisions = engine.respond_many(responses)
    assert [decision.subject for decision in decisions] == [r.subject for r in responses]
    assert engine.finish() == measure(responses).alerts != []


def test_erasure_leaves_nothing_of_a_subject_and_keeps_the_others():
    world = small(15, outputs=1500)
    engine = measure([replace(r, subject=f"model {r.subject}") for r in world.responses()])
    before, scale = (
        {row.subject: row.ability.value for row in engine.leaderboard()},
        engine.processor("default").scale,
    )
    assert b"model m1" in scale.to_bytes()
    scale.joint_model.absorb(JointEvidence(erased=["model m1"]))
    assert b"model m1" not in scale.to_bytes()
    assert Scale.from_bytes(scale.to_bytes()).to_bytes() == scale.to_bytes()
    engine.respond({"subject": "model m2", "score": 0.5, "judge": "j0", "time": START + 300 * 1500})
    del before["model m1"]
    assert {row.subject: row.ability.value for row in engine.leaderboard()} == pytest.approx(before, abs=0.1)


def test_judges_and_tutors_past_the_limit_count_as_one(monkeypatch):
    monkeypatch.setattr(facet_batch, "MAX_JUDGES", 2)
    monkeypatch.setattr(facet_batch, "MAX_TUTORS", 2)
    responses = [Response(f"s{n % 7}", 0.8 if n % 4 < 2 else 0.2, judge=f"j{n % 4}") for n in range(800)]
    judges = measure(responses).judges()
    assert [(judge.name, judge.responses) for judge in judges] == [(OTHERS, 400), ("j0", 200), ("j1", 200)]
    assert judges[0].severity.value > judges[1].severity.value + 2
    tutors = measure([replace(r, judge=None, tutor=r.judge) for r in responses]).tutors()
    assert [(tutor.name, tutor.responses) for tutor in tutors] == [(OTHERS, 400), ("j0", 200), ("j1", 200)]


def test_subjects_past_the_limit_are_still_measured_net_of_a_changing_judge(monkeypatch):
    monkeypatch.setattr(facet_batch, "MAX_GRADED_CONTENDERS", 5)
    world = small(16, models=100, outputs=6000)
    world.change("judge")
    engine = measure(world.responses())
    assert (named(engine), len(engine.leaderboard())) == (["j0"], 5)
    errors = [engine.next(f"m{model}").theta for model in range(100)] - world.abilities[:, -1]
    assert errors.std() < 0.2


@pytest.mark.parametrize(("share", "basis"), [(0.25, "canary"), (1, "joint")])
def test_a_judged_release_is_named_once_and_by_its_version(share, basis):
    world = small(11, models=2, outputs=6000)
    is_new = (rise(world.outputs) > 0) & (world.random.random(world.outputs) < share)
    world.abilities[1] -= 0.8 * is_new
    responses = [replace(r, version="new" if is_new[int(r.output[1:])] else "old") for r in world.responses()]
    (alert,) = measure(responses).alerts
    assert (alert.name, alert.version, alert.status) == ("m1", "new", "firing")
    assert alert.basis in (basis, "joint")  # the joint solve takes over a canary's alert once it sees it too
    assert alert.message.startswith("m1 (version new) got worse")


@pytest.mark.parametrize("items", [0, 100])
def test_a_fall_of_every_model_on_one_off_prompts_may_be_the_traffic(items):
    world = small(12, items=items)
    world.change("all")
    alerts = measure(world.responses()).alerts
    assert ["traffic may have changed" in alert.message for alert in alerts] == [not items] * 4


def test_scores_are_said_to_rise_when_lower_is_better_and_they_do():
    world = small(13, judges=1)
    world.change("judge")
    (alert,) = measure(
        [replace(r, score=1 - r.score) for r in world.responses()], lower_is_better=True
    ).alerts
    assert alert.message.startswith("Scores on scale default rose")


def test_unique_item_ids_cost_little_certainty_beside_no_ids():
    world = small(14, items=0, outputs=8000)
    world.change("model")
    responses = world.responses()
    (plain,), (with_ids,) = (
        measure(each).alerts for each in (responses, [replace(r, item=r.output) for r in responses])
    )
    assert with_ids.high - with_ids.low < 1.55 * (plain.high - plain.low)
