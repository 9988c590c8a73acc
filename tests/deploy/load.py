"""The traffic that the dashboards are tested on: one scale for each kind of user."""

import numpy as np

from tests.streams.harness import DIFFICULTIES, answers, collapse, spell
from tests.streams.tasks.test_joint_solve import graded

SCHOOL, EVALS, GRADED, LESSONS, TRAINING = 'a "school" \\ $é/1', "evals", "graded", "lessons", "training"
MODEL, JUDGE = 'model "x" \\ 1/2', 'judge "j" \\ & +'
WATCHED = ["s1", "s2", "s3", "fell"]
FRACTIONS_ARE_HARDER = 1.5  # logits


def school():
    """Too many subjects for all to be watched. One collapses, and one improves."""
    random, events = np.random.default_rng(0), answers(24, subjects=60, scale=SCHOOL)
    for event in events:
        item = int(event["item"][1:])
        event["skill"] = "fractions" if item % 2 else "sums"
        ability = int(event["subject"][1:]) / 30 - 1 - FRACTIONS_ARE_HARDER * (item % 2 - 0.5)
        event["score"] = int(random.logistic() < 1.2 * (ability - DIFFICULTIES[item]))
    rose = spell("rose", 0.2, scale=SCHOOL) + spell("rose", 0.85, scale=SCHOOL)
    return events + collapse("fell", scale=SCHOOL) + rose


def evals():
    """`MODEL` gets much worse in its second version, at step 300."""
    events = []
    for step, share in (100, 0.85), (200, 0.85), (300, 0.2):
        release = {"scale": EVALS, "step": step, "version": "v1" if step < 300 else "v2", "skill": "code"}
        events += spell(MODEL, share, 200, **release) + spell("steady", 0.6, 200, **release)
    return events


def lessons(scale, **fields):
    random, events = np.random.default_rng(0), []
    for turn in range(10):
        aid = {"tutor": "tess"} if turn % 5 < 4 else {}
        clock = {"step": turn} if scale == TRAINING else {"time": 1.7e9 + 600 * turn}
        for student, item in enumerate(random.integers(len(DIFFICULTIES), size=40)):
            score = int(random.logistic() < 1.2 * (bool(aid) - DIFFICULTIES[item]))
            answer = {"subject": f"s{student}", "item": f"q{item}", "score": score, "scale": scale}
            events.append(answer | aid | clock | fields)
    return events


def responses():
    """The judge `sour` turns harsher halfway."""
    judged = graded(range(20), scale=GRADED)
    return [*school(), *evals(), *judged, *lessons(LESSONS), *lessons(TRAINING, judge=JUDGE)]
