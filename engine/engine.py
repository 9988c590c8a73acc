"""The service's measurement inside your own process: no server, and nothing stored."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ogive.formats.banks.arguments import checked_bank
from ogive.models.bank import Bank
from ogive.models.compiled import Array
from ogive.models.dynamics.forecast import Future
from ogive.models.dynamics.trajectory import posteriors
from ogive.schema.corrections import Correction, CorrectionRecord, check_correction, check_where
from ogive.schema.events import Response, check_response, check_responses
from ogive.schema.listings import ResponsePage, ScaleStatus
from ogive.schema.outputs import (
    Alert,
    Decision,
    Forecast,
    JudgeSummary,
    Places,
    Plan,
    Ranked,
    SubjectSummary,
    Trajectory,
    TutorSummary,
)
from ogive.schema.response_columns import by_scale
from ogive.schema.settings import Settings, load_settings
from ogive.state.scale.banking import as_bank
from ogive.state.scale.scale import Scale
from ogive.state.subjects import names_of

from .fit import dynamics
from .history.in_memory import RecordingRunner
from .history.ledger import records_of
from .monitor.hindsight import due_to_order
from .reads.forecast_inputs import forecast_inputs
from .reads.forecasts import forecast_of, plan_of, positions_of, score_curve
from .reads.parties import joint_posterior, judges_in, leaderboard_of, tutors_in
from .reads.scales import status_of
from .reads.subjects import at_joint_level, history_of, summary_of, trajectory_of

_TREND_POSTERIOR_GROWTH = 1.05


class Engine(RecordingRunner):
    """Measures responses as the service does, in your own process and for one thread.

    Args:
        bank: The items of every scale, or the path of a file of them. Without one, items are learned.
        settings: All settings, from `load_settings`. They replace the keywords.
        selects: False saves the time of choosing next items.
        **scale_settings: A scale's settings, such as `max_items=20`. They hold for every scale.

    Raises:
        ValueError: A setting or the bank is not valid.

    >>> engine = Engine(Bank.of(["easy", "fair", "hard"], b=[-1.5, 0.0, 1.0]), max_items=2)
    >>> engine.next("s1").next_item
    'fair'
    >>> engine.respond({"subject": "s1", "item": "fair", "score": 1}).next_item
    'hard'
    >>> engine.respond({"subject": "s1", "item": "hard", "score": 0}).reason
    'length'
    """

    def __init__(
        self,
        bank: Bank | Path | str | None = None,
        *,
        settings: Settings | None = None,
        selects: bool = True,
        **scale_settings: Any,
    ) -> None:
        if settings and scale_settings:
            raise ValueError(f"`{min(scale_settings)}` cannot be given beside `settings`: put it in them")
        settings = settings or load_settings(defaults=scale_settings)
        super().__init__(settings, None if bank is None else checked_bank(bank), selects=selects)
        self._trends_fitted_at: dict[tuple[str, int], int] = {}
        self._curves: dict[tuple[object, ...], Array] = {}

    def respond(self, response: Response | Mapping[str, Any]) -> Decision:
        """Measures one response.

        Args:
            response: A `Response`, or a mapping of its fields.

        Returns:
            The subject's ability after it, and the next item.

        Raises:
            ValueError: The response is not valid. The message names the field.

        >>> engine = Engine()
        >>> engine.respond({"subject": "ada", "score": 0, "id": "r1"}).status
        'new'
        >>> engine.respond({"subject": "ada", "score": 1, "id": "r1"}).status
        'replaced'
        """
        checked = check_response(response)
        return self.take_in(checked.scale, [checked])[0]

    def respond_many(self, responses: Iterable[Response | Mapping[str, Any]]) -> list[Decision]:
        """Measures responses in order, many times faster than one by one.

        Args:
            responses: `Response` objects, or mappings of their fields.

        Returns:
            The decisions, in the same order.

        Raises:
            ValueError: A response is not valid. Then none is taken.

        >>> [each.sequence for each in Engine().respond_many([{"subject": "ada", "score": 1}] * 3)]
        [1, 2, 3]
        """
        decisions: list[Decision] = []
        order: list[int] = []
        for name, rows, own in by_scale(check_responses(responses)):
            order += rows
            decisions += self.take_in(name, own)
        return [decisions[place] for place in np.argsort(order, kind="stable").tolist()]

    def next(
        self,
        subject: str,
        scale: str = "default",
        *,
        session: str | None = None,
        candidates: Sequence[str] | None = None,
    ) -> Decision:
        """Says what to ask a subject now.

        Args:
            subject: Its name. It need not have answered yet.
            scale: The scale's name.
            session: The sitting. A new one starts a new test.
            candidates: The items from which to choose. By default, all.

        Returns:
            The current decision. For a new subject or a new session, that holds the first item.

        Raises:
            ValueError: A name is empty or too long.

        >>> Engine(Bank.of(["easy", "fair"], b=[-2, 0])).next("ada", candidates=["easy"]).next_item
        'easy'
        """
        fields = {"subject": subject, "scale": scale, "session": session, "candidates": candidates}
        query = check_response({**fields, "score": 0})
        self.settle(query.scale)
        processor = self.processor(query.scale)
        return processor.current_decision(self.subjects, query.subject, query.session, query.candidates)

    def subject(self, subject: str, scale: str = "default") -> SubjectSummary:
        """Says what is known of a subject.

        Args:
            subject: Its name.
            scale: The scale's name.

        Returns:
            Its counts of responses and errors, and its ability overall, by skill and by version.

        Raises:
            KeyError: There is no such scale or subject.

        >>> engine = Engine()
        >>> _ = engine.respond({"subject": "ada", "score": 1, "skill": "sums"})
        >>> engine.subject("ada").responses, list(engine.subject("ada").skills)
        (1, ['sums'])
        """
        slot = self._slot(scale, subject)
        joint = joint_posterior(self.solved(scale), subject)
        decision = at_joint_level(self.next(subject, scale), joint)
        return summary_of(decision, self.subjects, slot, self.processor(scale).scale)

    def trajectory(
        self, subject: str, scale: str = "default", forecast: Sequence[float] = (), *, with_torch: bool = True
    ) -> Trajectory:
        """Gives a subject's ability over time.

        Args:
            subject: Its name.
            scale: The scale's name.
            forecast: Later positions on the trajectory's axis, at which to add a forecast.
            with_torch: False gives the same numbers without importing PyTorch.

        Returns:
            The posterior mean and standard deviation at each point.

        Raises:
            KeyError: There is no such scale or subject.

        >>> engine = Engine()
        >>> _ = engine.respond({"subject": "ada", "score": 1, "time": "2026-03-02"})
        >>> engine.trajectory("ada", with_torch=False).axis
        'time'
        """
        state = self._with_trend_posterior(scale) if forecast else self._settled(scale)
        joint_model = self.solved(scale)
        if joint := joint_posterior(joint_model, subject):
            sequence = self.next(subject, scale).sequence
            return trajectory_of(scale, subject, sequence, joint_model.axis, joint, state, forecast)
        slot = self._slot(scale, subject)
        history = history_of(self.subjects, slot, state)
        sequence = int(self.subjects.records.heads["sequence"][slot])
        (posterior,) = posteriors([history], state.fitted["dynamics"][0], with_torch=with_torch)
        return trajectory_of(scale, subject, sequence, history.axis, posterior, state, forecast, history)

    def forecast(
        self,
        subject: str,
        scale: str = "default",
        *,
        at: Places = (),
        ahead: Places = (),
        goal: float | None = None,
        goal_score: float | None = None,
    ) -> Forecast:
        """Looks ahead at a subject's ability and expected score.

        Args:
            subject: Its name.
            scale: The scale's name.
            at: Later times or steps.
            ahead: Distances from its last response, such as "30d".
            goal: An ability, in logits, of which to say when it will be reached.
            goal_score: The same as an expected score, from 0 to 1.

        Returns:
            A point with its 90% interval for each place, and the way to the goal.

        Raises:
            KeyError: There is no such scale or subject.
            ValueError: A place cannot be read, or lies in the past.

        >>> engine = Engine()
        >>> _ = engine.respond({"subject": "ada", "score": 1, "time": "2026-03-02"})
        >>> found = engine.forecast("ada", ahead="30d")
        >>> found.points[0].sd > found.now.sd
        True
        """
        future, curve = self._future(subject, scale)
        return forecast_of(
            scale,
            subject,
            future,
            curve,
            positions_of(future, at, ahead),
            lower_is_better=self.processor(scale).settings.lower_is_better,
            goal=goal,
            goal_score=goal_score,
        )

    def plan(self, subject: str, scale: str = "default", *, budget: int, ahead: float | str) -> Plan:
        """Says when to measure a subject, so that its trajectory will be best known.

        Args:
            subject: Its name.
            scale: The scale's name.
            budget: How many items may be asked.
            ahead: How far to plan, such as "60d".

        Returns:
            The sittings, and the error to expect with and without them.

        Raises:
            KeyError: There is no such scale or subject.

        >>> engine = Engine()
        >>> _ = engine.respond({"subject": "ada", "score": 1, "time": "2026-03-02"})
        >>> sum(sitting.items for sitting in engine.plan("ada", budget=20, ahead="60d").sittings)
        20
        """
        future, curve = self._future(subject, scale)
        return plan_of(future, curve, budget, *positions_of(future, None, ahead))

    def responses(
        self, subject: str, scale: str = "default", *, offset: int = 0, limit: int = 1000, **where: Any
    ) -> ResponsePage:
        """Looks up a subject's responses, as they stand after all corrections.

        Args:
            subject: Its name.
            scale: The scale's name.
            offset: How many to pass over.
            limit: How many to give at most.
            **where: Any of `id`, `item`, `skill`, `version`, `step`, `session`, `judge`, `tag`, `since`
                and `until`.

        Returns:
            Those that match, in the order that they arrived.

        Raises:
            KeyError: There is no such scale or subject.
            ValueError: A filter is not valid.

        >>> engine = Engine()
        >>> _ = engine.respond_many({"subject": "ada", "item": item, "score": 1} for item in ("q1", "q2"))
        >>> [response.item for response in engine.responses("ada", item="q2").responses]
        ['q2']
        """
        self._slot(scale, subject)
        return self.look_up(scale, check_where({**where, "subject": subject}), offset, limit)

    def correct(self, correction: Correction | Mapping[str, Any], scale: str = "default") -> CorrectionRecord:
        """Corrects earlier responses. From then on, every result is that of the corrected history.

        Args:
            correction: A `Correction`, or a mapping of its fields.
            scale: The scale's name.

        Returns:
            Its record, with the count of the responses that it changed and the `id` that undoes it.

        Raises:
            KeyError: There is no such scale.
            ValueError: The correction is not valid.

        >>> engine = Engine()
        >>> _ = engine.respond_many({"subject": "ada", "session": name, "score": 1} for name in "aab")
        >>> engine.correct({"action": "void", "where": {"subject": "ada", "session": "a"}}).responses
        2
        >>> engine.subject("ada").responses
        1
        """
        self._check_exists(scale)
        return self.add_correction(scale, check_correction(correction))

    def corrections(self, scale: str = "default") -> list[CorrectionRecord]:
        """Lists a scale's corrections.

        Args:
            scale: The scale's name.

        Returns:
            Their records, the newest first, with those that were undone.

        Raises:
            KeyError: There is no such scale.

        >>> Engine().corrections()
        []
        """
        self._check_exists(scale)
        return records_of(scale, self.processor(scale).scale.log)

    def undo(self, correction_id: str, scale: str = "default") -> CorrectionRecord:
        """Takes a correction back. Later ones stay in force.

        Args:
            correction_id: The `id` in its record.
            scale: The scale's name.

        Returns:
            Its record, which now says when it was undone.

        Raises:
            KeyError: There is no such scale or correction.

        >>> engine = Engine()
        >>> _ = engine.respond({"subject": "ada", "score": 1})
        >>> mistake = engine.correct({"action": "void", "where": {"subject": "ada"}})
        >>> _ = engine.undo(mistake.id)
        >>> engine.subject("ada").responses
        1
        """
        self._check_exists(scale)
        return self.undo_correction(scale, correction_id)

    def scale(self, scale: str = "default") -> ScaleStatus:
        """Describes a scale.

        Args:
            scale: Its name.

        Returns:
            Its counts and its settings. In an engine it is always `settled`.

        Raises:
            KeyError: There is no such scale.

        >>> Engine(max_items=20).scale().settings["max_items"]
        20
        """
        return status_of(scale, self._settled(scale), self.settings, is_settled=True)

    @property
    def alerts(self) -> list[Alert]:
        """All alerts so far, whatever their status.

        >>> Engine().alerts
        []
        """
        self.settle_all()
        return list(self.registry.alerts.values())

    def finish(self) -> list[Alert]:
        """Ends every open run of repeated items, as the end of a file does, so that it is tested too.

        Returns:
            All alerts so far, except those that the order of a benchmark's items has turned out to explain.

        >>> Engine().finish()
        []
        """
        self.settle_all()
        for slot in self.open_runs():
            self.close_run(names_of(self.subjects.fields[slot])[0], slot)
        self.runs_closed_at = self._now()
        for scale in self.processors:
            self.refit(scale, "dynamics")
            self.solved(scale)
        scales = {name: processor.scale for name, processor in self.processors.items()}
        self.registry.discard(due_to_order(self.alerts, self.subjects, scales))
        return self.alerts

    def accept(self, alert_id: str) -> Alert:
        """Takes the level that raised an alert as the new baseline, or serves a withheld item again.

        Args:
            alert_id: The alert's `id`.

        Returns:
            The alert, with its new status.

        Raises:
            KeyError: There is no such alert.

        >>> engine = Engine()
        >>> _ = engine.respond_many({"subject": "model", "score": score} for score in [1] * 200 + [0] * 30)
        >>> engine.accept(engine.alerts[0].id).status
        'accepted'
        """
        self.settle_all()
        return self.accept_alert(self.registry.alerts[alert_id])

    def judges(self, scale: str = "default") -> list[JudgeSummary]:
        """Describes a scale's judges.

        Args:
            scale: The scale's name.

        Returns:
            Each judge's severity over time, its reliability and its biases.

        Raises:
            KeyError: There is no such scale.

        >>> Engine().judges()
        []
        """
        self._settled(scale)
        return judges_in(self.solved(scale))

    def tutors(self, scale: str = "default") -> list[TutorSummary]:
        """Describes a scale's tutors.

        Args:
            scale: The scale's name.

        Returns:
            Each tutor's help over time, and the pace at which its students learn.

        Raises:
            KeyError: There is no such scale.

        >>> Engine().tutors()
        []
        """
        self._settled(scale)
        return tutors_in(self.solved(scale))

    def leaderboard(self, scale: str = "default") -> list[Ranked]:
        """Ranks the subjects that are measured through judges or opponents.

        Args:
            scale: The scale's name.

        Returns:
            Each one's ability and rank, with intervals.

        Raises:
            KeyError: There is no such scale.

        >>> engine = Engine()
        >>> _ = engine.respond_many([{"subject": "ada", "opponent": "bo", "score": 1}] * 5)
        >>> [each.subject for each in engine.leaderboard()]
        ['ada', 'bo']
        """
        self._settled(scale)
        return leaderboard_of(self.solved(scale))

    def bank(self, scale: str = "default") -> Bank:
        """Exports a scale's items.

        Args:
            scale: The scale's name.

        Returns:
            The items, with what has been learned of them.

        Raises:
            KeyError: There is no such scale.

        >>> engine = Engine()
        >>> _ = engine.respond({"subject": "ada", "item": "q1", "score": 1})
        >>> list(engine.bank().items)
        ['q1']
        """
        return as_bank(self._settled(scale))[0]

    def load_bank(self, bank: Bank | Path | str, scale: str = "default") -> None:
        """Loads or replaces a scale's bank.

        Args:
            bank: The items, or the path of a file of them.
            scale: The scale's name.

        Raises:
            ValueError: The bank is not valid.

        >>> engine = Engine()
        >>> engine.load_bank(Bank.of(["q1"], b=[0.0]))
        >>> engine.next("ada").next_item
        'q1'
        """
        self.replace_bank(scale, checked_bank(bank))

    def _with_trend_posterior(self, scale: str) -> Scale:
        """Only forecasts need the scale's trend, so it is fitted when one is asked for."""
        state = self._settled(scale)
        key = scale, state.log.edits
        if state.responses > _TREND_POSTERIOR_GROWTH * self._trends_fitted_at.get(key, dynamics.FIRST_FIT):
            self._trends_fitted_at[key] = state.responses
            if not state.joint_model.is_joint:
                dynamics.adopt(state, dynamics.fit(self.histories(scale), level=False))
        return state

    def _future(self, subject: str, scale: str) -> tuple[Future, Array]:
        state = self._with_trend_posterior(scale)
        if (key := (scale, state.responses, state.bank_version, state.log.edits)) not in self._curves:
            self._curves = {key: score_curve(state)}
        joint_model = self.solved(scale)
        past = joint_posterior(joint_model, subject) or (self.subjects, self._slot(scale, subject))
        return forecast_inputs(past, joint_model.axis, state, self._curves[key])

    def _check_exists(self, scale: str) -> None:
        """For a read, in which a misspelt name must not make a scale."""
        if scale != "default" and scale not in self.processors and scale not in self.settings.scales:
            raise KeyError(f"there is no scale {scale!r}")

    def _settled(self, scale: str) -> Scale:
        self._check_exists(scale)
        self.settle(scale)
        return self.processor(scale).scale

    def _slot(self, scale: str, subject: str) -> int:
        self.settle(scale)
        slot = self.subjects.slot_of(scale, subject)
        if slot is None or self.subjects.records.heads["sequence"][slot] == 0:
            raise KeyError(f"scale {scale!r} has no subject {subject!r}")
        return slot
