"""Measures responses in one thread, and does the service's background work between the steps.

It goes by the count of responses alone, so the same steps always give the same results.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Literal

import numpy as np

from ogive.models.compiled import Array
from ogive.models.dynamics.trajectory import History
from ogive.schema.events import Response
from ogive.schema.outputs import Alert
from ogive.schema.settings import Settings
from ogive.state.format import key_of
from ogive.state.scale.joint_model import JointModelState
from ogive.state.scale.scale import Scale
from ogive.state.subject.packing import ITEMS
from ogive.state.subjects import Subjects

from .fit import dynamics, guess_and_slip
from .fit.joint_solve import adopt, responses_between_solves, solver_for
from .monitor.alerts import AlertRegistry
from .monitor.changes import accept_alert
from .monitor.item_alerts import item_verdicts
from .monitor.joint_alerts import verdicts_of
from .reads.subjects import history_of
from .scale_processor import ScaleProcessor, Step
from .step.facet_batch import has_facets
from .step.run_counts import FEWEST_PAIRS

LONGEST_STEP = 2048  # items are monitored, and refits made, between steps

RefitKind = Literal["guess_and_slip", "dynamics"]
Schedule = list[tuple[int, RefitKind]]  # each refit, with the scale's count of responses at the time


class Runner:
    """`new_scale` gives the state that a scale of that name starts from."""

    def __init__(self, settings: Settings, new_scale: Callable[[str], Scale], *, selects: bool) -> None:
        self.settings = settings
        self.subjects = Subjects()
        self.processors: dict[str, ScaleProcessor] = {}
        self.registry = AlertRegistry(limit=None)
        self.solves = True  # the joint model, between steps
        self.refits = defaultdict[str, Schedule](list)  # that it has made, by scale
        self._new_scale = new_scale
        self._selects = selects

    def processor(self, scale: str) -> ScaleProcessor:
        if scale not in self.processors:
            self.set_up(scale, self._new_scale(scale))
        return self.processors[scale]

    def set_up(self, name: str, scale: Scale) -> ScaleProcessor:
        """Call it again whenever a scale's items or rates have been changed from outside a step."""
        self.processors[name] = ScaleProcessor(name, scale, self.settings, selects=self._selects)
        return self.processors[name]

    def steps(
        self, scale: str, responses: Sequence[Response], arrivals: float | Array, repeats: Array | None = None
    ) -> Iterator[Step]:
        """As many steps as one scale's responses need, lest a refit or a joint solve come late."""
        arrivals = np.broadcast_to(arrivals, len(responses))
        done = 0
        while done < len(responses):
            rows = slice(done, done + self.batch_size(responses[done : done + LONGEST_STEP], scale))
            yield self.step(
                scale, responses[rows], arrivals[rows], None if repeats is None else repeats[rows]
            )
            done = rows.stop

    def step(
        self, scale: str, responses: Sequence[Response], arrivals: Array, repeats: Array | None = None
    ) -> Step:
        """The batch step on one scale's checked responses, with its results left as arrays."""
        processor = self.processor(scale)
        state = processor.scale
        # Pruning comes first, since this step's decisions may name the items that it would forget.
        if state.prune(processor.settings.max_unrepeated_items):
            processor = self.set_up(scale, state)
        step = processor.step(self.subjects, responses, arrivals, repeats=repeats)
        if step.findings:
            self.registry.record(step.findings, None)
        for kind in self._due_refits(state):
            self.refit(scale, kind)
        if state.item_monitor.add_readings(state, step.readings, processor.settings.false_alarm_rate):
            self.follow_items(scale)
        unsolved = state.joint_model.responses - state.joint_model.solved_at
        if self.solves and unsolved and unsolved >= responses_between_solves(state.joint_model):
            self.solved(scale)
        return step

    def batch_size(self, upcoming: Sequence[Response], scale: str = "default") -> int:
        """How many of a scale's responses the next step should take, so that no joint solve comes late."""
        is_known = scale in self.processors
        joint_model = self.processors[scale].scale.joint_model if is_known else JointModelState()
        if joint_model.is_used or has_facets(upcoming):
            return min(len(upcoming), responses_between_solves(joint_model))
        return len(upcoming)

    def refit(self, scale: str, kind: RefitKind) -> None:
        state = self.processors[scale].scale
        self.refits[scale].append((state.responses, kind))
        if kind == "guess_and_slip":
            latest = list(self.subjects.slots.get(scale, {}).values())[-guess_and_slip.SAMPLE_SUBJECTS :]
            sample = guess_and_slip.sample_of(state, (self.subjects.rows(slot, ITEMS) for slot in latest))
            guess_and_slip.adopt(state, sample.fit())
            self.set_up(scale, state)
        else:
            state.fitted["dynamics_at"] = state.responses
            if not state.joint_model.is_used:
                dynamics.adopt(state, dynamics.fit(self.histories(scale), trend_posteriors=False))

    def solved(self, scale: str) -> JointModelState:
        """The scale's judges, tutors and opponents, solved on all its responses."""
        processor = self.processor(scale)
        joint_model = processor.scale.joint_model
        if joint_model.responses > joint_model.solved_at:
            adopt(processor.scale, solver_for(joint_model, processor.settings)())
            for verdict in verdicts_of(scale, joint_model, processor.settings).values():
                slot = self.subjects.slot_of(scale, verdict.name) if verdict.claims else None
                version = (
                    None if slot is None else processor.alarm_context(self.subjects, slot).newest_version
                )
                self.registry.reconcile(verdict, None, version)
        return joint_model

    def follow_items(self, scale: str) -> None:
        """Brings selection and the alerts in line with what the item monitor has found."""
        state = self.processors[scale].scale
        self.set_up(scale, state)
        for verdict in item_verdicts(scale, state).values():
            self.registry.reconcile(verdict, None)

    def open_runs(self) -> list[int]:
        """The slots of the subjects that are in the middle of a run of repeated items."""
        slots: list[int] = np.flatnonzero(
            self.subjects.records.heads["run"]["pairs"] >= FEWEST_PAIRS
        ).tolist()
        return slots

    def close_run(self, scale: str, slot: int) -> None:
        self.registry.record(self.processors[scale].close_run(self.subjects, slot), None)

    def accept_alert(self, alert: Alert) -> Alert:
        processor = self.processor(alert.scale)
        slot = self.subjects.slot_of(alert.scale, alert.name)
        context = None if slot is None else processor.alarm_context(self.subjects, slot)
        accepted = accept_alert(self.registry, alert, context)
        if accepted.role == "item" and accepted is not alert:
            processor.scale.item_monitor.clear(processor.scale, key_of(alert.name))
            self.set_up(alert.scale, processor.scale)
        return accepted

    def histories(self, scale: str) -> Iterator[History]:
        """Of subjects spread evenly over the scale, the latest first."""
        slots = list(self.subjects.slots.get(scale, {}).values())
        state = self.processor(scale).scale
        stride = len(slots) // dynamics.SAMPLE_SUBJECTS + 1
        return (history_of(self.subjects, slot, state) for slot in slots[::-stride])

    def _due_refits(self, scale: Scale) -> Iterator[RefitKind]:
        if guess_and_slip.is_due(scale):
            yield "guess_and_slip"
        if dynamics.is_due(scale):
            yield "dynamics"
