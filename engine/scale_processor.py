"""Runs the compiled batch step for one scale, and has the monitor review whatever stops it."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import repeat
from statistics import NormalDist

import numpy as np

from ogive.models.adaptive.rules import GO_ON, REASONS, SELECTORS, Rules
from ogive.models.bank import MAX_SKILLS
from ogive.models.compiled import Array, with_fixed_types
from ogive.models.dynamics.item_change import Reading
from ogive.models.dynamics.prior import TIME
from ogive.models.likelihood import SCORE_TYPES
from ogive.schema.events import Response
from ogive.schema.outputs import Decision, SkillEstimate, Status
from ogive.schema.response_columns import where_lower_is_better
from ogive.schema.settings import ScaleSettings, Settings
from ogive.state.scale.scale import Baseline, Scale, ScaleEvidence
from ogive.state.subject.packing import DETECTORS
from ogive.state.subjects import Subjects

from .monitor.changes import review_change, review_confirmation, review_recovery
from .monitor.contamination import credible, review_contamination, review_decontamination
from .monitor.findings import AlarmContext, Finding
from .monitor.reruns import review_run
from .monitor.versions import review_arrival, review_canary, review_canary_end
from .step import detectors
from .step.batch_loop import DONE, REVIEW, run
from .step.batching import batch_of
from .step.facet_batch import NO_FACETS, FacetBatch, has_facets
from .step.facet_selection import advise
from .step.facets import Facets
from .step.item_index import ItemIndexCache
from .step.records import ObservationBatch, StepOutcome
from .step.workspace import BatchResults, KernelWorkspace, ScaleArrays

_run_kernel = with_fixed_types(run)
_ANONYMOUS = Response("", 0)


@dataclass(slots=True)
class Step:
    """What a batch of one scale's responses came to. Rows follow the responses."""

    name: str
    scale: Scale
    responses: Sequence[Response]
    observations: Array
    results: BatchResults
    readings: Array
    findings: list[Finding]
    evidence: ScaleEvidence | None
    status: Status | None  # None for a query

    def decisions(self) -> list[Decision]:
        outcomes, names = self.results.outcomes, self.scale.items.names_by_key
        next_items = list(map(names.get, outcomes["next_item"].tolist()))
        reasons = outcomes["reason"].tolist()
        for row in outcomes["chosen_before"].nonzero()[0].tolist():
            if earlier := names.get(int(outcomes["chosen_before"][row])):
                next_items[row], reasons[row] = earlier, GO_ON
        decisions = list(
            map(
                Decision,
                repeat(self.name),
                [response.subject for response in self.responses],
                outcomes["sequence"].tolist(),
                [response.id for response in self.responses],
                outcomes["theta"].tolist(),
                outcomes["se"].tolist(),
                self.results.estimates.tolist(),
                self._skills(),
                next_items,
                map(bool, reasons),
                map(REASONS.__getitem__, reasons),
                repeat(self.scale.bank_version),
                repeat(self.status),
            )
        )
        if self.scale.joint_model.is_used:
            advise(decisions, self.responses, outcomes["aided_streak"], self.scale.joint_model)
        return decisions

    def _skills(self) -> list[dict[str, SkillEstimate]]:
        numbers, sets = self.results.outcomes["skill_set"].tolist(), self.scale.skill_sets
        if not any(numbers):
            return [{} for _ in numbers]
        found = self.results.skills
        firsts = map(SkillEstimate, found[:, 0, 0].tolist(), found[:, 0, 1].tolist())
        return [
            {names[0]: first}
            if len(names := sets[number]) == 1
            else {name: SkillEstimate(*found[row, k].tolist()) for k, name in enumerate(names)}
            for row, (number, first) in enumerate(zip(numbers, firsts, strict=True))
        ]


class ScaleProcessor:
    def __init__(self, name: str, scale: Scale, settings: Settings, *, selects: bool = True) -> None:
        self.name, self.scale, self.settings = name, scale, settings.of_scale(name)
        self._workspace = KernelWorkspace.zeros(1)
        self._workspace["rules"] = _rules(self.settings)
        self._workspace["selects"] = selects
        self._cursor = self._workspace[["row", "candidate", "readings"]]
        self._item_index = ItemIndexCache(
            scale, self._workspace["rules"][0], self.settings.skill_shares, is_needed=selects
        )

    def step(
        self,
        subjects: Subjects,
        responses: Sequence[Response],
        arrivals: Array,
        *,
        repeats: Array | None = None,
        with_evidence: bool = False,
    ) -> Step:
        """Measures responses in order, changing their subjects' records and the scale's shared terms.

        `repeats` flags the rows that only get their subject's current decision.
        """
        batch = batch_of(responses, arrivals, self.name, self.scale, subjects)
        if (is_turned := where_lower_is_better(responses, self.settings.lower_is_better)) is not False:
            points = batch.observations["points"]
            np.subtract(batch.observations["out_of"], points, out=points, where=is_turned)
        measured = responses
        if repeats is not None:
            batch.observations["is_repeat"] = repeats
            # Or a repeat would bring the name of an erased subject or opponent back into the scale.
            measured = [_ANONYMOUS if repeats[row] else responses[row] for row in range(len(responses))]
        joint_model = self.scale.joint_model
        facet_batch = None
        if joint_model.is_used or has_facets(measured):
            facet_batch = FacetBatch(joint_model, measured, batch)
            self._workspace["agreement"] = joint_model.agreement
            self._workspace["joint_model_is_timed"] = joint_model.axis == TIME
        baseline = self._baseline(batch) if with_evidence else None
        step = self._run(
            subjects, responses, batch, facet_batch.facets if facet_batch else NO_FACETS, is_query=False
        )
        facet_evidence = facet_batch.finish() if facet_batch else None
        if baseline:
            step.evidence = baseline.evidence()
            step.evidence.joint_model = facet_evidence
            step.evidence.readings = step.readings.tobytes()
            step.evidence.false_alarm_rate = self.settings.false_alarm_rate
        return step

    def current_decision(
        self, subjects: Subjects, subject: str, session: str | None, candidates: Sequence[str] | None
    ) -> Decision:
        """What to ask the subject now. After a long gap, or in another session, that starts a new test."""
        offered = None if candidates is None else tuple(candidates)
        query = [Response(subject, 0, scale=self.name, session=session, candidates=offered)]
        batch = batch_of(query, np.array([time.time()]), self.name, self.scale, subjects)
        return self._run(subjects, query, batch, NO_FACETS, is_query=True).decisions()[0]

    def current_decisions(self, subjects: Subjects, names: Sequence[str]) -> list[Decision]:
        """The subjects' estimates, with no item chosen."""
        queries = [Response(name, 0, scale=self.name, candidates=()) for name in names]
        batch = batch_of(queries, np.full(len(names), time.time()), self.name, self.scale, subjects)
        return self._run(subjects, queries, batch, NO_FACETS, is_query=True).decisions()

    def close_run(self, subjects: Subjects, slot: int) -> list[Finding]:
        """For a run that no further response will end."""
        context = self.alarm_context(subjects, slot)
        return credible(context, review_run(context))

    def alarm_context(self, subjects: Subjects, slot: int) -> AlarmContext:
        return AlarmContext(subjects, slot, self.scale, self.settings, time.time())

    def _run(
        self,
        subjects: Subjects,
        responses: Sequence[Response],
        batch: ObservationBatch,
        facets: Facets,
        *,
        is_query: bool,
    ) -> Step:
        """Calls the kernel until the batch is done. It returns early for a review, or for more memory."""
        count, scale, now = len(responses), self.scale, time.time()
        arrays = ScaleArrays(
            self._workspace,
            scale.fitted,
            scale.population,
            scale.shared,
            self._item_index.catalog(count),
            facets,
        )
        estimates, skills = np.empty((count, self.settings.estimates)), np.empty((count, MAX_SKILLS, 2))
        results, findings = (
            BatchResults(StepOutcome.zeros(count), estimates, skills, np.empty(count, Reading.dtype)),
            [],
        )
        self._cursor[0] = (0, 0, 0)
        while (stop := _run_kernel(batch, subjects.records, arrays, results, now, is_query)) != DONE:
            if stop == REVIEW:
                context = self.alarm_context(subjects, int(self._workspace["slot"][0]))
                findings += credible(context, self._review(context, responses, batch))
            else:
                subjects.enlarge(stop)
        readings = results.readings[: self._cursor.item(0)[-1]]
        if subjects.has_sequence_offsets:
            slots = batch.observations["slot"].tolist()
            offsets = [subjects.histories[slot].sequence_offset for slot in slots]
            results.outcomes["sequence"] += np.array(offsets, np.int64)
        status: Status | None = None if is_query else "new"
        return Step(
            self.name, scale, responses, batch.observations, results, readings, findings, None, status
        )

    def _review(
        self, context: AlarmContext, responses: Sequence[Response], batch: ObservationBatch
    ) -> list[Finding]:
        """Passes the kernel's reason for stopping to the part of the monitor that deals with it."""
        workspace = self._workspace[0]
        reason, row = workspace["review"][["reason", "row"]].item()
        match reason:
            case detectors.RUN_ENDED:
                return review_run(context)
            case detectors.VERSION_ARRIVED:
                response = responses[workspace["row"]]
                return review_arrival(
                    context, response, float(response.time or batch.arrivals[workspace["row"]])
                )
            case detectors.CANARY_DIFFERS:
                return review_canary(context, row)
            case detectors.CANARY_ENDED:
                return review_canary_end(context, row)
            case detectors.CONTAMINATED:
                return review_contamination(context)
            case detectors.DECONTAMINATED:
                return review_decontamination(context)
            case detectors.CHANGED:
                return review_change(context, row)
        detector = context.subjects.edit(context.slot, DETECTORS)[row]
        return (review_recovery if reason == detectors.RECOVERED else review_confirmation)(context, detector)

    def _baseline(self, batch: ObservationBatch) -> Baseline:
        """The shared terms that the batch may change, as they are before it. The change is its evidence."""
        answered = set(batch.observations["item"].tolist())
        items = np.array([*answered.union(batch.candidates.tolist())], np.int64)
        skill_sets = {
            *batch.observations["skill_set"].tolist(),
            *self.scale.fixed["skill_set"][items].tolist(),
        }
        return Baseline(self.scale, items, self.scale.skills_in(skill_sets))


def _rules(settings: ScaleSettings) -> Array:
    rules = Rules.zeros(1)
    has_cut, share = settings.cut is not None, settings.new_item_share
    for name, value in {
        "estimates": settings.estimates,
        "diversity": settings.diversity,
        "exact_rat": settings.rat == "paper",
        "score_type": SCORE_TYPES[settings.score_type],
        "session_gap": settings.session_gap_minutes * 60,
        "false_alarm_rate": settings.false_alarm_rate,
        "selector": SELECTORS[settings.selector],
        "target_success": settings.target_success,
        "exposure_cap": settings.exposure_cap,
        "stages": settings.strata,
        "new_item_period": min(math.ceil(1 / share), 10**9) if share else 0,
        "min_items": settings.min_items,
        "max_items": settings.max_items,
        "max_se": settings.max_se,
        "reliability": settings.reliability,
        "cut": settings.cut,
        "cut_margin": NormalDist().inv_cdf(settings.cut_confidence) if has_cut else 0,
    }.items():
        rules[name] = value or 0
    return rules
