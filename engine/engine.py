"""The service's measurement inside your own process: no server, and nothing stored."""

import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ogive.formats.banks.arguments import checked_bank
from ogive.formats.banks.reading import read_bank
from ogive.models.bank import Bank
from ogive.models.compiled import Array
from ogive.models.dynamics.forecast import Future
from ogive.models.dynamics.trajectory import History, posteriors
from ogive.schema.events import Response, check_response, check_responses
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
from ogive.state.format import key_of
from ogive.state.scale.banking import as_bank, load_bank
from ogive.state.scale.joint_model import JointModelState
from ogive.state.scale.scale import Scale
from ogive.state.subject.packing import ITEMS
from ogive.state.subject.subjects import Subjects, names_of

from .cold_start.loading import with_priors
from .fit import dynamics, guess_and_slip
from .fit.joint_solve import adopt, responses_between_solves, solver_for
from .monitor.alerts import AlertRegistry
from .monitor.changes import accept_alert
from .monitor.hindsight import due_to_order
from .monitor.item_alerts import item_verdicts
from .monitor.joint_alerts import verdicts_of
from .reads.forecast_inputs import forecast_inputs
from .reads.forecasts import forecast_of, plan_of, positions_of, score_curve
from .reads.parties import joint_posterior, judges_in, leaderboard_of, tutors_in
from .reads.subjects import at_joint_level, history_of, summary_of, trajectory_of
from .scale_processor import ScaleProcessor, Step
from .step.facet_batch import has_facets
from .step.run_counts import FEWEST_PAIRS

LONGEST_STEP = 2048  # items are watched, and refits made, between steps
_TREND_POSTERIOR_GROWTH = 1.05


class Engine:
    """Keywords are a scale's settings, and hold for every scale.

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
        self.settings = settings or load_settings(defaults=scale_settings)
        self.subjects = Subjects()
        self.processors: dict[str, ScaleProcessor] = {}
        self._bank = None if bank is None else checked_bank(bank)
        self._registry = AlertRegistry(limit=None)
        self._selects = selects
        self._trends_fitted_at: dict[str, int] = {}
        self._curves: dict[tuple[object, ...], Array] = {}

    @property
    def alerts(self) -> list[Alert]:
        return list(self._registry.alerts.values())

    def respond(self, response: Response | Mapping[str, Any]) -> Decision:
        checked = check_response(response)
        return self.step(checked.scale, [checked], np.array([time.time()])).decisions()[0]

    def respond_many(self, responses: Iterable[Response | Mapping[str, Any]]) -> list[Decision]:
        """The decisions, in order. If any response is invalid, none is taken."""
        checked = check_responses(responses)
        decisions: list[Decision] = []
        order: list[int] = []
        for name, rows, own in by_scale(checked):
            order += rows
            for step in self.steps(name, own, time.time()):
                decisions += step.decisions()
        return [decisions[place] for place in np.argsort(order, kind="stable").tolist()]

    def steps(self, scale: str, responses: Sequence[Response], arrival: float) -> Iterator[Step]:
        """As many steps as one scale's responses need, lest a refit or a joint solve come late."""
        done = 0
        while done < len(responses):
            own = responses[done : done + LONGEST_STEP]
            own = own[: self.batch_size(own, scale)]
            yield self.step(scale, own, np.full(len(own), arrival))
            done += len(own)

    def step(self, scale: str, responses: Sequence[Response], arrivals: Array) -> Step:
        """The batch step on one scale's checked responses, with its results left as arrays."""
        processor = self.processor(scale)
        # Pruning comes first, since this step's decisions may name the items that it would forget.
        if processor.scale.prune(processor.settings.max_unrepeated_items):
            processor = self._set_up(scale, processor.scale)
        step = processor.step(self.subjects, responses, arrivals)
        if step.findings:
            self._registry.record(step.findings, None)
        if guess_and_slip.is_due(processor.scale):
            latest = list(self.subjects.slots[scale].values())[-guess_and_slip.SAMPLE_SUBJECTS :]
            sample = guess_and_slip.sample_of(
                processor.scale, (self.subjects.rows(slot, ITEMS) for slot in latest)
            )
            guess_and_slip.adopt(processor.scale, sample.fit())
            self._set_up(scale, processor.scale)
        if dynamics.is_due(processor.scale):
            self._refit_level(scale)
        if processor.scale.item_monitor.add_readings(
            processor.scale, step.readings, processor.settings.false_alarm_rate
        ):
            self._follow_items(scale)
        joint_model = processor.scale.joint_model
        if (
            joint_model.responses > joint_model.solved_at
            and joint_model.responses - joint_model.solved_at >= responses_between_solves(joint_model)
        ):
            self._solved(scale)
        return step

    def batch_size(self, upcoming: Sequence[Response], scale: str = "default") -> int:
        """How many of a scale's responses the next step should take, so that no joint solve comes late."""
        joint_model = (
            self.processors[scale].scale.joint_model if scale in self.processors else JointModelState()
        )
        if joint_model.is_used or has_facets(upcoming):
            return min(len(upcoming), responses_between_solves(joint_model))
        return len(upcoming)

    def finish(self) -> list[Alert]:
        """Ends every open run of repeated items, as the end of a file does. Returns all alerts so far.

        Those that the order of a benchmark's items has turned out to explain are left out.
        """
        for slot in np.flatnonzero(self.subjects.records.heads["run"]["pairs"] >= FEWEST_PAIRS).tolist():
            processor = self.processors[names_of(self.subjects.fields[slot])[0]]
            self._registry.record(processor.close_run(self.subjects, slot), None)
        for scale in self.processors:
            self._refit_level(scale)
            self._solved(scale)
        scales = {name: processor.scale for name, processor in self.processors.items()}
        self._registry.withdraw(due_to_order(self.alerts, self.subjects, scales))
        return self.alerts

    def judges(self, scale: str = "default") -> list[JudgeSummary]:
        return judges_in(self._solved(scale))

    def tutors(self, scale: str = "default") -> list[TutorSummary]:
        return tutors_in(self._solved(scale))

    def leaderboard(self, scale: str = "default") -> list[Ranked]:
        """The subjects that are measured through judges or opponents."""
        return leaderboard_of(self._solved(scale))

    def next(
        self,
        subject: str,
        scale: str = "default",
        *,
        session: str | None = None,
        candidates: Sequence[str] | None = None,
    ) -> Decision:
        """The current decision; for a new subject or a new session, the first item."""
        fields = {"subject": subject, "scale": scale, "session": session, "candidates": candidates}
        query = check_response({**fields, "score": 0})
        processor = self.processor(query.scale)
        return processor.current_decision(self.subjects, query.subject, query.session, query.candidates)

    def subject(self, subject: str, scale: str = "default") -> SubjectSummary:
        slot = self._slot(scale, subject)
        joint = joint_posterior(self._solved(scale), subject)
        return summary_of(
            at_joint_level(self.next(subject, scale), joint),
            self.subjects,
            slot,
            self.processor(scale).scale,
        )

    def trajectory(
        self, subject: str, scale: str = "default", forecast: Sequence[float] = (), *, with_torch: bool = True
    ) -> Trajectory:
        state = self._with_trend_posterior(scale) if forecast else self._existing(scale).scale
        if joint := joint_posterior(joint_model := self._solved(scale), subject):
            return trajectory_of(
                scale, subject, self.next(subject, scale).sequence, joint_model.axis, joint, state, forecast
            )
        slot = self._slot(scale, subject)
        history, sequence = (
            history_of(self.subjects, slot, state),
            int(self.subjects.records.heads["sequence"][slot]),
        )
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
        """Ability and expected score at later times or steps, or so far `ahead`, such as "30d"."""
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
        """When to ask a budget of items, so that the trajectory so far ahead is best known."""
        future, curve = self._future(subject, scale)
        return plan_of(future, curve, budget, *positions_of(future, None, ahead))

    def accept(self, alert_id: str) -> Alert:
        """Takes the new level as the baseline, or serves an item again."""
        alert = self._registry.alerts[alert_id]
        processor, slot = self.processor(alert.scale), self.subjects.slot_of(alert.scale, alert.name)
        accepted = accept_alert(
            self._registry, alert, None if slot is None else processor.alarm_context(self.subjects, slot)
        )
        if accepted.role == "item" and accepted is not alert:
            processor.scale.item_monitor.clear(processor.scale, key_of(alert.name))
            self._set_up(alert.scale, processor.scale)
        return accepted

    def bank(self, scale: str = "default") -> Bank:
        """The scale's items, with what has been learned of them."""
        return as_bank(self._existing(scale).scale)[0]

    def load_bank(self, bank: Bank | Path | str, scale: str = "default") -> None:
        state = self.processor(scale).scale
        load_bank(state, with_priors(checked_bank(bank), state, self.settings.text_model))
        self._follow_items(scale)

    def processor(self, scale: str) -> ScaleProcessor:
        if scale not in self.processors:
            state, file = Scale(), self.settings.of_scale(scale).bank
            if (bank := read_bank(file) if self._bank is None and file else self._bank) is not None:
                load_bank(state, with_priors(bank, state, self.settings.text_model))
            self._set_up(scale, state)
        return self.processors[scale]

    def histories(self, scale: str) -> Iterator[History]:
        """Of subjects spread evenly over the scale, the latest first."""
        slots, state = list(self.subjects.slots.get(scale, {}).values()), self.processor(scale).scale
        stride = len(slots) // dynamics.SAMPLE_SUBJECTS + 1
        return (history_of(self.subjects, slot, state) for slot in slots[::-stride])

    def _refit_level(self, scale: str) -> None:
        state = self.processors[scale].scale
        state.fitted["dynamics_at"] = state.responses
        if not state.joint_model.is_used:
            dynamics.adopt(state, dynamics.fit(self.histories(scale), trend_posteriors=False))

    def _with_trend_posterior(self, scale: str) -> Scale:
        """Only forecasts need the scale's outlook, so it is fitted when one is asked for."""
        state = self._existing(scale).scale
        if state.responses > _TREND_POSTERIOR_GROWTH * self._trends_fitted_at.get(scale, dynamics.FIRST_FIT):
            self._trends_fitted_at[scale] = state.responses
            if not state.joint_model.is_joint:
                dynamics.adopt(state, dynamics.fit(self.histories(scale), level=False))
        return state

    def _future(self, subject: str, scale: str) -> tuple[Future, Array]:
        state = self._with_trend_posterior(scale)
        if (key := (scale, state.responses, state.bank_version)) not in self._curves:
            self._curves = {key: score_curve(state)}
        joint_model = self._solved(scale)
        past = joint_posterior(joint_model, subject) or (self.subjects, self._slot(scale, subject))
        return forecast_inputs(past, joint_model.axis, state, self._curves[key])

    def _follow_items(self, scale: str) -> None:
        for verdict in item_verdicts(scale, self._set_up(scale, self.processors[scale].scale).scale).values():
            self._registry.reconcile(verdict, None)

    def _existing(self, scale: str) -> ScaleProcessor:
        """For a read, in which a misspelt name must not make a scale."""
        if scale != "default" and scale not in self.processors and scale not in self.settings.scales:
            raise KeyError(f"there is no scale {scale!r}")
        return self.processor(scale)

    def _solved(self, scale: str) -> JointModelState:
        processor = self._existing(scale)
        joint_model = processor.scale.joint_model
        if joint_model.responses > joint_model.solved_at:
            adopt(processor.scale, solver_for(joint_model, processor.settings)())
            for verdict in verdicts_of(scale, joint_model, processor.settings).values():
                slot = self.subjects.slot_of(scale, verdict.name) if verdict.claims else None
                version = (
                    None if slot is None else processor.alarm_context(self.subjects, slot).newest_version
                )
                self._registry.reconcile(verdict, None, version)
        return joint_model

    def _set_up(self, name: str, scale: Scale) -> ScaleProcessor:
        self.processors[name] = ScaleProcessor(name, scale, self.settings, selects=self._selects)
        return self.processors[name]

    def _slot(self, scale: str, subject: str) -> int:
        slot = self.subjects.slot_of(scale, subject)
        if slot is None or self.subjects.records.heads["sequence"][slot] == 0:
            raise KeyError(f"scale {scale!r} has no subject {subject!r}")
        return slot
