"""Puts the joint solve's changes into alerts, one for each party that changed."""

import math
import time
from typing import Literal, NamedTuple

import numpy as np

from ogive.engine.step.detectors import RECOVERED_SHARE
from ogive.models.coupled.verdicts import JUDGE, SUBJECT, TUTOR, Party, PartyEpisode
from ogive.models.dynamics.prior import DAY, STEP, TIME
from ogive.models.likelihood import Z95, logistic
from ogive.schema.events import iso_time
from ogive.schema.outputs import Alert, ProposedAlert, Verdict
from ogive.schema.settings import ScaleSettings
from ogive.state.format import key_of
from ogive.state.scale.joint_model import NOBODY, JointModelState, JudgeName

from .alerts import in_points
from .findings import TRAFFIC_MAY_HAVE_CHANGED, UNKNOWN_SHARE

Role = Literal["subject", "judge", "tutor"]
ROLES: dict[int, Role] = {SUBJECT: "subject", JUDGE: "judge", TUTOR: "tutor"}
_TO_REGRADE = 100


class _Who(NamedTuple):
    role: Role
    name: str
    judge: JudgeName | None


def who_is(joint_model: JointModelState, party: Party) -> _Who:
    name = joint_model.tables[party.role].names_by_key[party.key]
    judge = JudgeName.parse(name) if party.role == JUDGE else None
    return _Who(ROLES[party.role], judge.judge if judge else name, judge)


def _points(party: Party, size: float) -> float:
    trajectory = party.trajectory
    score = min(max(float(np.average(trajectory["score"], weights=trajectory["responses"])), 0.02), 0.98)
    logit = math.log(score / (1 - score))
    points = 100 * (logistic(logit + size / 2) - logistic(logit - size / 2))
    return -points if party.role == JUDGE else points


def _to_regrade(joint_model: JointModelState, episode: PartyEpisode) -> list[str]:
    earlier = [sample for sample in joint_model.samples if sample.position < episode.since]
    return [f"{each.subject}: {each.output}" for each in earlier[-_TO_REGRADE:]]


def _may_be_traffic(joint_model: JointModelState, episode: PartyEpisode) -> bool:
    """With unknown items, only a subject that stayed level shows that the traffic did."""
    judges = joint_model.judges.terms[NOBODY + 1 : len(joint_model.judges)]
    item_variance = judges["item_variance"]["mean"] @ judges["responses"] / max(judges["responses"].sum(), 1)
    return item_variance > UNKNOWN_SHARE and (episode.is_shared or len(joint_model.contenders) == NOBODY + 2)


def _message(
    scale: str, who: _Who, episode: PartyEpisode, points: float, interval: str, settings: ScaleSettings
) -> str:
    up, unit = episode.size > 0, "logits of severity" if who.judge and not who.judge.on_pairs else "logits"
    size = f"{in_points(points, settings.lower_is_better)}, or {episode.size:+.2f} {unit} ({interval})"
    if episode.is_ambiguous:
        moved = "rose" if up == settings.lower_is_better else "fell"
        return (
            f"Scores on scale {scale} {moved} by {abs(points):.1f} points, and the data "
            f"cannot tell whether judge {who.name} changed or what it grades did. To settle it, have it "
            "grade again some 100 outputs from before the change, such as those in `items`, and send the "
            "grades with their `output` ids."
        )
    if who.judge:
        name = who.name + (f" (version {who.judge.version})" if who.judge.version else "")
        moved = "became harsher" if up else "became more lenient"
        if who.judge.on_pairs:
            moved = f"leans more to the {'second' if up else 'first'} of a pair"
        return f"Judge {name} {moved} on scale {scale}: {size}. Abilities are reported net of it."
    if who.role == "tutor":
        moved = "gives more away" if up else "helps less"
        return f"Tutor {who.name} {moved} on scale {scale}: {size}. That is not counted as learning."
    moved = "improved" if up else "got worse"
    message = f"{who.name} {moved} on scale {scale}, net of its judges or opponents: {size}."
    if episode.is_shared:
        message += " Every subject moved at once."
        if not settings.reference_judge and not settings.anchors:
            message += " That assumes that the judges did not all change together."
    return message


def _alert(
    scale: str, joint_model: JointModelState, party: Party, episode: PartyEpisode, settings: ScaleSettings
) -> Alert:
    who, size, points = who_is(joint_model, party), episode.size, _points(party, episode.size)
    low, high = size - Z95 * episode.sd, size + Z95 * episode.sd
    if episode.is_ambiguous:  # the judge's part may be none of it, or all
        size, low, high = size / 2, min(0, size) - Z95 * episode.sd, max(0, size) + Z95 * episode.sd
    is_timed, is_fall = joint_model.axis == TIME, who.role == "subject" and size < 0
    is_live = not (is_timed and time.time() - joint_model.latest > DAY)
    # The parties share one budget of false alarms, so the correction over the scale is already made.
    pages = is_fall and is_live and points <= -settings.page_points
    message = _message(scale, who, episode, points, f"95% interval {low:+.2f} to {high:+.2f}", settings)
    if who.role == "subject" and _may_be_traffic(joint_model, episode):
        message += f" {TRAFFIC_MAY_HAVE_CHANGED}"
    change_key = key_of(repr((scale, who.role, party.key, episode.since, size > 0)))
    return Alert(
        id=f"{change_key:016x}-{joint_model.responses}",
        scale=scale,
        role=who.role,
        name=who.name,
        kind="regression" if is_fall else "improvement" if who.role == "subject" else "drift",
        time=iso_time(round(joint_model.latest, 3)) if is_timed else None,
        since=iso_time(episode.since) if is_timed else None,
        sequence=joint_model.responses,
        since_sequence=episode.since_count + 1,
        step=joint_model.latest if joint_model.axis == STEP else None,
        change=round(size, 3),
        low=round(low, 3),
        high=round(high, 3),
        points=round(points, 2),
        basis="ambiguous" if episode.is_ambiguous else "joint",
        items=_to_regrade(joint_model, episode) if episode.is_ambiguous else [],
        version=who.judge and (who.judge.version or None),
        severity="critical" if pages else "info" if who.role == "subject" and size > 0 else "warning",
        url=None,
        message=message,
    )


def verdicts_of(
    scale: str, joint_model: JointModelState, settings: ScaleSettings
) -> dict[tuple[str, str], Verdict]:
    """By role and name, for every party. A change that is undone resolves its alert, and raises none."""
    verdicts: dict[tuple[str, str], Verdict] = {}
    for party in joint_model.parties:
        role, name, _ = who_is(joint_model, party)
        claims, open_size = verdicts.setdefault((role, name), Verdict(scale, role, name, [])).claims, 0.0
        for episode in party.episodes:
            if episode.is_sure and -episode.size * open_size >= RECOVERED_SHARE * open_size**2 > 0:
                claims[-1].alert.status, open_size = "resolved", 0.0
            else:
                claims.append(
                    ProposedAlert(_alert(scale, joint_model, party, episode, settings), episode.is_sure)
                )
                open_size = episode.size if role != "subject" or episode.size < 0 else 0.0
    return verdicts
