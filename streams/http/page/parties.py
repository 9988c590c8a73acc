"""Judges, tutors and the subjects measured through them, as a scale's page shows them."""

from collections.abc import Sequence
from typing import NamedTuple

from ogive.engine.reads.parties import joint_posterior, judges_in, leaderboard_of, tutors_in
from ogive.schema.outputs import Alert, JudgeSummary, Ranked, TrajectoryPoint, TutorSummary
from ogive.state.scale.joint_model import JointModelState

from .figures import MOST_DRAWN, Frame, Line, about

MOST_LISTED = 20


class Parties(NamedTuple):
    """Judges and tutors come the busiest first."""

    judges: list[JudgeSummary]
    tutors: list[TutorSummary]
    contenders: dict[str, Ranked]

    @classmethod
    def of(cls, joint_model: JointModelState) -> "Parties":
        return cls(
            sorted(judges_in(joint_model), key=lambda judge: -judge.responses),
            sorted(tutors_in(joint_model), key=lambda tutor: -tutor.responses),
            {each.subject: each for each in leaderboard_of(joint_model)},
        )

    @property
    def groups(self) -> int:
        return len({each.group for each in self.contenders.values()})

    def frames(self, joint_model: JointModelState, alerts: Sequence[Alert]) -> list[Frame]:
        urgent = sorted(self.contenders, key=lambda name: not about(alerts, "subject", name))[:MOST_DRAWN]
        subjects = [Line(name, _points(joint_model, name), about(alerts, "subject", name)) for name in urgent]
        graders, referees = list[Line](), list[Line]()
        for judge in self.judges:
            name = " ".join(filter(None, (judge.name, judge.version)))
            line = Line(name, judge.trajectory, about(alerts, "judge", judge.name))
            (graders if judge.severity else referees).append(line)
        tutors = [
            Line(tutor.name, tutor.trajectory, about(alerts, "tutor", tutor.name)) for tutor in self.tutors
        ]
        frames = [
            Frame.of("Ability", "logits, net of judges and opponents", subjects, len(self.contenders)),
            Frame.of("Judges' severity", "logits; higher is harsher", graders),
            Frame.of("Judges' position bias", "logits in favour of the first of a pair", referees),
            Frame.of("Tutors' help", "logits on the item at hand", tutors),
        ]
        # A file that was sent without times has no history to show.
        return [each for each in frames if any(len(line.points) > 2 for line in each.lines)]


def _points(joint_model: JointModelState, subject: str) -> list[TrajectoryPoint]:
    posterior = joint_posterior(joint_model, subject)
    return [TrajectoryPoint(*point) for point in posterior.points.tolist()] if posterior else []
