"""A subject's record as users read it."""

import math
from collections.abc import Sequence
from contextlib import suppress

import numpy as np
from msgspec.structs import replace

from ogive.engine.fit.run_history import latest_skills, run_history
from ogive.models.dynamics.mix import blur
from ogive.models.dynamics.prior import AXES
from ogive.models.dynamics.trajectory import History, Posterior
from ogive.models.filter import skill_ability
from ogive.models.likelihood import Gaussian
from ogive.schema.outputs import (
    Decision,
    ItemResult,
    SkillEstimate,
    SubjectSummary,
    Trajectory,
    TrajectoryPoint,
    VersionEstimate,
)
from ogive.state.format import key_of
from ogive.state.scale.scale import Scale
from ogive.state.subject.packing import RESULTS, SITES, SKILLS, VERSIONS
from ogive.state.subjects import Subjects

from .forecasts import future_of, history_behind, positions_of


def history_of(subjects: Subjects, slot: int, scale: Scale) -> History:
    runs = run_history(subjects, slot, scale)
    sites = runs.sites if runs else subjects.rows(slot, SITES)
    copy = np.frombuffer(bytearray(sites.tobytes()), sites.dtype)  # NumPy copies records field by field
    return History(copy, subjects.records.heads["axis"].item(slot))


def at_joint_level(decision: Decision, joint: Posterior | None) -> Decision:
    """The joint posterior knows of changes in judges and opponents that the filter took as the subject's."""
    return decision if joint is None else _moved(decision, *joint.points[-1].item()[1:])


def _moved(decision: Decision, theta: float, se: float) -> Decision:
    theta = round(theta, 5)
    se = round(se, 5)
    estimates = [round(each + theta - decision.theta, 5) for each in decision.estimates]
    return replace(decision, theta=theta, se=se, estimates=estimates)


def summary_of(decision: Decision, subjects: Subjects, slot: int, scale: Scale) -> SubjectSummary:
    """It leaves out a skill that this copy of the scale has not heard of."""
    head = subjects.records.heads[slot]
    terms = scale.own.terms[0]
    taught = float(terms["skill_gain"]["mean"] * head["practice"])
    level = Gaussian(decision.theta - taught - float(head["skill_mean"]), decision.se**2)
    local = scale.local_loading
    skills = {}
    repeats = subjects.records.heads["repeats"].view(np.recarray)[slot]
    runs = run_history(subjects, slot, scale)
    in_last_run = latest_skills(subjects, slot, scale, runs) if runs else {}
    for own in subjects.rows(slot, SKILLS).copy():
        if (name := scale.skills.names_by_key.get(int(own["key"]))) is None:
            continue
        skill = scale.skills.terms[scale.skills.rows[name]]
        mean, variance = skill_ability(level, terms, skill, own, float(head["age"]), local)
        theta, se = in_last_run.get(int(own["key"]), (float(mean), math.sqrt(variance)))
        skills[name] = SkillEstimate(round(theta, 5), round(se, 5))
    versions = {}
    latest_runs = dict(zip(runs.versions.tolist(), runs.sites, strict=True)) if runs else {}
    for version in subjects.rows(slot, VERSIONS):
        is_current = version["key"] == head["version"]
        mean, variance = (head["terms"] if is_current else version)["level"].item()
        theta = mean + taught + float((head if is_current else version)["skill_mean"])
        se = math.sqrt(variance + blur(repeats, variance))
        if (site := latest_runs.get(int(version["key"]))) is not None:
            theta = float(site["shift"] / site["precision"])
            se = float(site["precision"]) ** -0.5
        versions[version["name"].decode(errors="ignore")] = VersionEstimate(
            round(theta, 5), round(se, 5), int(version["responses"])
        )
    if runs:
        precision, shift = runs.sites[["precision", "shift"]][-1].item()
        decision = _moved(decision, shift / precision, precision**-0.5)
    counts = int(head["sequence"]), int(head["errors"])
    return SubjectSummary(
        decision.scale,
        decision.subject,
        *counts,
        decision.theta,
        decision.se,
        decision.estimates,
        skills,
        versions,
    )


def results_of(subjects: Subjects, slot: int, scale: Scale, version: str) -> list[ItemResult]:
    """How a version, or else the checkpoint at that step, did on each item over all its runs."""
    results = subjects.rows(slot, RESULTS)
    own = results[results["version"] == key_of(version)]
    if not len(own):
        with suppress(ValueError):
            own = results[results["step"] == float(version)]
    keys, first, item_of = np.unique(own["item"], return_index=True, return_inverse=True)
    samples, errors, totals = (
        np.bincount(item_of, values).tolist()
        for values in (own["samples"], own["errors"], own["score"] * own["samples"])
    )
    skills = scale.skills.names_by_key
    return [
        ItemResult(_result_name(scale, key), skills.get(skill), total / n if n else None, int(n), int(failed))
        for key, skill, total, n, failed in zip(
            keys.tolist(), own["skill"][first].tolist(), totals, samples, errors, strict=True
        )
    ]


def _result_name(scale: Scale, key: int) -> str:
    """It names the judge too, so that the gate pairs no scores of different judges."""
    item, judge = scale.item_of_result(key)
    if judge:
        return f"{item} (judge {judge.judge} {judge.version}".rstrip() + ")"
    return item or f"{key:016x}"


def trajectory_of(
    name: str,
    subject: str,
    sequence: int,
    axis: int,
    posterior: Posterior,
    scale: Scale,
    ahead: Sequence[float],
    history: History | None = None,
) -> Trajectory:
    """A forecast starts from the history, or else from the posterior's end."""
    points = [TrajectoryPoint(at, round(mean, 4), round(sd, 4)) for at, mean, sd in posterior.points.tolist()]
    later: list[TrajectoryPoint] = []
    if ahead:
        future = future_of(history or history_behind(posterior, axis), scale)
        spread = future.at(np.array(positions_of(future, ahead, ())))
        later += map(TrajectoryPoint, ahead, spread.mean.round(4).tolist(), spread.sd.round(4).tolist())
    return Trajectory(name, subject, sequence, AXES[axis], points, later)
