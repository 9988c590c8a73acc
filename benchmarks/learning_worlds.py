"""Simulated classes whose learning, drift and fatigue are known."""

from dataclasses import dataclass, field

import numpy as np
import polars as pl
from scipy.special import expit

from ogive.models.bank import Bank
from ogive.models.dynamics.prior import DAY
from ogive.streams.learning import learning


@dataclass(frozen=True)
class World:
    subjects: int = 1000
    sessions: int = 5
    length: tuple[int, int] = (10, 40)  # of a session, least and most
    gap: tuple[float, float] = (1, 14)  # days
    probes: float = 0.3  # their share; each session has a share of its own around it
    gains: dict[str, float] = field(default_factory=lambda: {"true": 0.02})  # by kind of feedback
    drift: float = -0.03  # a day
    drift_sd: float = 0.015  # between subjects
    wander: float = 0.05  # in a day
    fatigue: float = -0.01  # a response
    step: float = 0.0
    momentum: float = 0.0
    bayesian: bool = False
    items: int = 600
    curriculum: float = 0.0  # how much harder the last item is; if not 0, all go through them in order
    stride: tuple[int, int] = (1, 1)  # how many items of the curriculum a subject moves on by
    skill_gains: tuple[float, ...] = ()  # times log(1 + practice in the skill); a third of items have two
    skill_sd: float = 0.5
    treated_drift: float = 0.0  # a day, added for every second subject


RULES = {
    "none": {"gains": {"true": 0.0}},
    "steady": {},
    "gradient": {"step": 0.15},
    "bayesian": {"step": 1.0, "bayesian": True},
    "momentum": {"step": 0.08, "momentum": 0.7},
}
CLASS = World(
    subjects=200,
    sessions=4,
    items=150,
    gains={"hint": 0.0, "worked": 0.04},
    skill_gains=(0.0, 0.2, 0.4, 0.6),
    treated_drift=0.03,
)


def simulate(world, seed):
    """The responses, the true bank, and each subject's last ability in each skill.

    The responses also have `lasting`, the true ability with no fatigue, and `rise`, the response's mean gain.
    """
    random, count = np.random.default_rng(seed), world.subjects
    b = random.normal(0, 1, world.items) + world.curriculum * np.linspace(0, 1, world.items)
    skills = len(world.skill_gains)
    member = np.zeros((world.items, skills))
    for tagged in (np.arange(world.items), np.arange(0, world.items, 3)) if skills else ():
        member[tagged, random.integers(skills, size=len(tagged))] = 1
    shares = member / np.maximum(member.sum(axis=1, keepdims=True), 1)
    offsets, practised = random.normal(0, world.skill_sd, (count, skills)), np.zeros((count, skills))
    order = random.random((count, world.items)).argsort(axis=1)
    if world.curriculum:
        strides = random.integers(*world.stride, count, endpoint=True)
        order = np.minimum(np.outer(strides, np.arange(world.items)), world.items - 1)

    everybody, kinds = np.arange(count), np.array(list(world.gains))
    theta, time, done = random.normal(0, 1, count), np.full(count, 1.7e9), np.zeros(count, int)
    rate = random.normal(world.drift, world.drift_sd, count) + world.treated_drift * (everybody % 2)
    learned, rows = np.zeros(count), []
    for session in range(world.sessions):
        if session:
            gap = random.uniform(*world.gap, count)
            theta = theta + rate * gap + random.normal(0, world.wander * np.sqrt(gap))
            time = time + gap * DAY
        length, velocity = random.integers(*world.length, count, endpoint=True), np.zeros(count)
        probes = world.probes + min(world.probes, 1 - world.probes) * random.uniform(-1, 1, count)
        for position in range(length.max()):
            active, item = position < length, order[everybody, done % world.items]
            in_skills = offsets + np.log1p(practised) * world.skill_gains
            lasting = theta + np.sum(shares[item] * in_skills, axis=1)
            chance = expit(lasting + world.fatigue * position - b[item])
            score, kind = random.random(count) < chance, random.integers(len(kinds), size=count)
            taught = active & (random.random(count) >= probes)
            gain = np.array(list(world.gains.values()))[kind]
            rise = gain + np.sum(shares[item] * np.log1p(1 / (1 + practised)) * world.skill_gains, axis=1)
            columns = {
                "subject": everybody,
                "item": item,
                "score": score * 1,
                "time": time,
                "session": session,
            }
            truth = {"feedback": np.where(taught, kinds[kind], "false"), "lasting": lasting, "rise": rise}
            rows.append(pl.DataFrame(columns | truth).filter(active))

            learned += taught * chance * (1 - chance)
            step = world.step / (1 + world.bayesian * world.step * learned)
            velocity = np.where(taught, world.momentum * velocity + step * (score - chance), velocity)
            theta = theta + taught * (gain + velocity)
            practised += member[item] * taught[:, None]
            time, done = time + 30 * active, done + active

    table = pl.concat(rows).sort("subject", maintain_order=True)
    table = table.with_columns(group=pl.Series(["control", "treated"]).gather(table["subject"] % 2))
    if skills:
        names = [";".join(f"s{each}" for each in np.flatnonzero(own)) for own in member]
        table = table.with_columns(skill=pl.Series(names).gather(table["item"]))
    bank = Bank.of([str(each) for each in range(world.items)], b=b)
    return table, bank, theta[:, None] + offsets + np.log1p(practised) * world.skill_gains


def against_truth(world, seed):
    """A row for each gain and change that `learning` finds with no bank, with its `truth`."""
    table, _, _ = simulate(world, seed)
    found = learning(table.drop("lasting", "rise"))
    taught = table.filter(pl.col("feedback") != "false")
    # Kinds are compared on the same responses, and add the same within a skill.
    in_skills = (taught["rise"] - taught["feedback"].replace_strict(world.gains)).mean()
    first, last = (pl.col("lasting").filter(session=at).mean() for at in (0, world.sessions - 1))
    changes = table.group_by("subject", "group").agg(truth=last - first)
    truths = {
        "feedback": {kind: gain + in_skills for kind, gain in world.gains.items()},
        "skills": _skill_gains(world, taught),
        "groups": dict(changes.group_by("group").agg(pl.col("truth").mean()).rows()),
        "changes": {str(subject): truth for subject, _, truth in changes.rows()},
    }
    rows = [("change", "population", *found.effects["change"][:3], changes["truth"].mean())]
    for name, truth in truths.items():
        value = "change" if name == "changes" else "value"
        estimates = found.tables[name].select(pl.first(), value, "low", "high").rows()
        rows += [(name, key, *interval, truth[key]) for key, *interval in estimates]
    result = pl.DataFrame(rows, ["table", "name", "value", "low", "high", "truth"], orient="row")
    return result.with_columns(holds=pl.col("truth").is_between("low", "high"))


def _skill_gains(world, taught):
    """What a response with feedback in a skill added to the ability in that skill, on average."""
    tags = taught.with_columns(pl.col("skill").str.split(";")).explode("skill")
    multiple = pl.col("skill").replace_strict({f"s{at}": gain for at, gain in enumerate(world.skill_gains)})
    practised = pl.int_range(pl.len()).over("subject", "skill")
    gain = pl.col("feedback").replace_strict(world.gains) + multiple * (1 / (1 + practised)).log1p()
    return dict(tags.select("skill", gain=gain).group_by("skill").mean().rows())
