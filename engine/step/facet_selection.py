"""What a decision adds on a scale with judges, tutors or pairs: whom to ask next."""

from collections.abc import Sequence

import numpy as np

from ogive.engine.fit.joint_solve import judges_of
from ogive.models.compiled import Array
from ogive.models.coupled.verdicts import JUDGE, SUBJECT
from ogive.schema.events import Response
from ogive.schema.outputs import Decision
from ogive.state.scale.joint_model import NOBODY, JointModelState

PROBE_AFTER = 9  # aided responses in a row
# A second grade is worth its cost while a judge's severity is less certain than this.
_UNSETTLED_VARIANCE = 0.1**2
_ACTIVE_SHARE = 0.25  # a judge is suggested only if it graded in this last part of the history


def advise(
    decisions: Sequence[Decision], responses: Sequence[Response], streaks: Array, joint_model: JointModelState
) -> None:
    judges = _Judges(joint_model) if len(joint_model.judges) > 1 else None
    opponents: dict[str, str | None] = {}
    for decision, response, streak in zip(decisions, responses, streaks.tolist(), strict=True):
        if len(joint_model.tutors) > 1:
            decision.probe = streak >= PROBE_AFTER
        if response.opponent:
            if response.subject not in opponents:
                opponents[response.subject] = best_opponent(joint_model, response.subject)
            decision.next_opponent = opponents[response.subject]
        elif judges and response.judge:
            decision.next_judge, decision.second_grade = judges.after(response.judge)


def best_opponent(joint_model: JointModelState, subject: str) -> str | None:
    """The one whose result is expected to remove most variance. Groups that never met come first."""
    table = joint_model.contenders
    own, levels = table.rows.get(subject, NOBODY), table.terms["level"][: len(table)]
    gap_variance = levels["variance"] + levels["variance"][own]
    information = 0.25 / np.cosh((levels["mean"] - levels["mean"][own]) / 2) ** 2
    gains = information * gap_variance**2 / (1 + information * gap_variance)
    groups = {party.key: party.group for party in joint_model.parties if party.role == SUBJECT}
    if len(set(groups.values())) > 1 and (group := groups.get(table.keys.item(own))) is not None:
        gains += [groups.get(key, group) != group for key in table.keys[: len(table)].tolist()]
    gains[[NOBODY, own]] = -1
    return table.names[best] if gains[best := int(gains.argmax())] >= 0 else None


class _Judges:
    def __init__(self, joint_model: JointModelState) -> None:
        severities, rows = joint_model.judges.terms["severity"]["variance"], joint_model.judges.rows
        graders = {key: name for key, name in judges_of(joint_model).items() if not name.on_pairs}
        self._variances = {name.judge: float(severities[rows[str(name)]]) for name in graders.values()}
        ends = {
            p.key: p.trajectory["position"][[0, -1]]
            for p in joint_model.parties
            if p.role == JUDGE and p.key in graders
        }
        start = min((first for first, _ in ends.values()), default=0)
        recent = joint_model.latest - _ACTIVE_SHARE * (joint_model.latest - start)
        active = {name.judge for key, name in graders.items() if key not in ends or ends[key][1] >= recent}
        self._surest = sorted(active, key=lambda judge: (self._variances[judge], judge))[:2]

    def after(self, judge: str) -> tuple[str | None, bool]:
        """The best known other judge, and whether its grade of the same output would be worth having."""
        other = next((name for name in self._surest if name != judge), None)
        return other, other is not None and self._variances.get(judge, 1.0) > _UNSETTLED_VARIANCE
