"""Help, learning and pace in the engine, against simulated truth."""

import numpy as np
import pytest
from msgspec.structs import replace

from benchmarks.coupled_worlds import School, measure
from ogive.engine.engine import Engine
from ogive.models.bank import Bank


def of_tutors(engine):
    return [(alert.name, alert.kind) for alert in engine.alerts if alert.role == "tutor"]


@pytest.mark.parametrize("sizes", [{}, {"ramp": True}, {"students": 40, "lessons": 600, "paces": (0.1, 0.2)}])
def test_a_tutor_that_gives_answers_away_is_named_and_teaches_no_more_for_it(sizes):
    school = School(1, **{"students": 400, **sizes})
    engine = measure(school.responses, school.bank)
    assert of_tutors(engine) == [("t0", "drift")]
    assert abs(school.biases(engine)).max() < 0.15
    for tutor, help_, pace in zip(engine.tutors(), (1.1, 0.3), school.paces, strict=True):
        assert tutor.help.value == pytest.approx(help_, abs=0.2)
        assert tutor.pace.low < pace < tutor.pace.high
        assert tutor.pace.value == pytest.approx(pace, abs=0.2)


@pytest.mark.parametrize("has_bank", [True, False])
def test_easier_items_are_not_learning(has_bank):
    school = School(2, students=400, giveaway=0, easing=1.0, paces=(0, 0))
    engine = measure(school.responses, school.bank if has_bank else None)
    assert of_tutors(engine) == []
    assert abs(school.biases(engine)).max() < 0.15
    assert all(tutor.pace.low < 0 < tutor.pace.high for tutor in engine.tutors())


def test_a_new_class_is_not_blamed_on_its_tutor():
    school = School(3, giveaway=0, paces=(0, 0))
    later = school.responses[len(school.responses) // 2 :]
    for response in later:
        response.subject += " of next year"
    strong = {f"s{student} of next year" for student in np.flatnonzero(school.final > 0)}
    responses = school.responses[: -len(later)] + [r for r in later if r.subject in strong]
    assert of_tutors(measure(responses, school.bank)) == []


def test_students_who_come_one_after_another_keep_the_pace_apart_from_a_change_in_help():
    earlier, later = School(4, giveaway=0), School(5, giveaway=0, helps=(1.1, 0.3))
    responses = [
        replace(r, subject=f"{school.seed} {r.subject}", time=None, item=f"{school.seed} {r.item}")
        for school in (earlier, later)
        for r in sorted(school.responses, key=lambda r: r.subject)
    ]
    items = [f"{school.seed} {item}" for school in (earlier, later) for item in school.bank.items]
    engine = measure(responses, Bank.of(items, b=np.append(earlier.bank.b, later.bank.b)))
    assert of_tutors(engine) == [("t0", "drift")]
    assert [tutor.pace.value for tutor in engine.tutors()] == pytest.approx(earlier.paces, abs=0.15)


def test_a_probe_is_asked_for_after_nine_aided_responses():
    engine, lesson = Engine(), {"subject": "s", "score": 1, "tutor": "t"}
    assert [engine.respond(lesson).probe for _ in range(10)] == [False] * 8 + [True] * 2
    assert engine.respond({"subject": "s", "score": 1}).probe is False


def test_a_students_trajectory_keeps_up_with_its_lessons():
    school = School(6, students=100, lessons=200, giveaway=2.5)
    engine = measure(school.responses, school.bank)
    for tutor, pace in enumerate(school.paces):
        names = [f"s{student}" for student in np.flatnonzero(school.tutors == tutor)]
        points = [engine.trajectory(name, with_torch=False).points for name in names]
        first, last = np.mean([(own[0].mean, own[-1].mean) for own in points], axis=0)
        assert last == pytest.approx(np.mean([engine.next(name).theta for name in names]), abs=0.1)
        assert last - first == pytest.approx(1.8 * pace, abs=0.4)
