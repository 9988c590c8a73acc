"""Histories of each kind of traffic, with ids and times, and what an engine makes of them."""

import numpy as np
from scipy.special import expit

from ogive.streams import Bank

START = 1.7e9
DAY = 86_400
SKILLS = ("sums", "fractions", "ratios")
DIFFICULTIES = np.linspace(-2, 2, 45)
ITEMS = [f"q{number}" for number in range(len(DIFFICULTIES))]
BANK = Bank.of(ITEMS, b=DIFFICULTIES, skills=[(SKILLS[number % 3],) for number in range(len(ITEMS))])


def numbered(rows):
    return [row | {"id": f"r{number}"} for number, row in enumerate(rows)]


def learners(seed=0, subjects=20, days=6, each_day=10):
    random = np.random.default_rng(seed)
    abilities = random.normal(size=subjects)
    rows = []
    for day in range(days):
        for turn in range(each_day):
            for subject, item in enumerate(random.integers(len(ITEMS), size=subjects).tolist()):
                is_right = random.random() < expit(abilities[subject] + 0.05 * day - DIFFICULTIES[item])
                rows.append(
                    {
                        "subject": f"s{subject}",
                        "item": ITEMS[item],
                        "skill": SKILLS[item % 3],
                        "score": int(is_right),
                        "choice": "A" if is_right else "B",
                        "session": f"day{day}",
                        "time": START + day * DAY + 40 * turn + subject,
                    }
                )
    return numbered(rows)


def eval_runs(seed=0, abilities=(1.0, 1.0, -1.0, 1.0), items=200):
    """One model, with a version for each ability."""
    random = np.random.default_rng(seed)
    thresholds = random.logistic(size=items)
    rows = []
    for number, ability in enumerate(abilities):
        scores = ability + random.normal(0, 0.3, items) > thresholds
        rows += [
            {"subject": "model", "version": f"v{number}", "item": f"p{item}", "score": int(score)}
            | {"time": START + number * DAY + item}
            for item, score in enumerate(scores)
        ]
    return numbered(rows)


def judged(seed=0, models=4, outputs=400, harsher_from=None):
    """Two judges grade every output. The second turns harsh at some point, if one is given."""
    random = np.random.default_rng(seed)
    abilities = random.normal(size=models)
    rows = []
    for output in range(outputs):
        quality = abilities[output % models] + random.normal()
        for judge in ("lenient", "strict"):
            is_harsh = judge == "strict" and harsher_from is not None and output >= harsher_from
            score = int(quality + random.normal(0, 0.5) > 0.3 * (judge == "strict") + 2.5 * is_harsh)
            rows.append(
                {"subject": f"m{output % models}", "output": f"o{output}", "judge": judge, "score": score}
                | {"time": START + 3600 * output}
            )
    return numbered(rows)


def games(seed=0, players=6, count=300):
    random = np.random.default_rng(seed)
    strengths = random.normal(size=players)
    rows = []
    for game in range(count):
        first, second = random.choice(players, 2, replace=False).tolist()
        score = int(random.random() < expit(strengths[first] - strengths[second]))
        rows.append(
            {"subject": f"p{first}", "opponent": f"p{second}", "score": score, "time": START + 600 * game}
        )
    return numbered(rows)


def abilities_in(reader, rows, scale="default"):
    """Of every subject and skill, with its error and its count, from an engine or a client."""
    found = {}
    for name in sorted({row["subject"] for row in rows}):
        summary = reader.subject(name, scale)
        found[name, "responses"] = summary.responses
        found[name, "theta"] = summary.theta
        found[name, "se"] = summary.se
        found |= {(name, "skill", skill): estimate.theta for skill, estimate in summary.skills.items()}
    return found


def firing(alerts):
    return sorted((each.role, each.name, each.kind, each.basis) for each in alerts if each.status == "firing")
