"""A runner that keeps its histories in memory, and corrects them there.

Most programs never correct or look up a response, so the modules that need Polars are imported when they do.
"""

import math
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from ogive.engine.cold_start.loading import with_priors
from ogive.engine.runner import LONGEST_STEP, Runner
from ogive.formats.banks.reading import read_bank
from ogive.models.bank import Bank
from ogive.schema.corrections import Correction, CorrectionRecord, Where
from ogive.schema.events import Response
from ogive.schema.listings import ResponsePage
from ogive.schema.outputs import Alert, Decision
from ogive.schema.settings import Settings
from ogive.state.history.subject_history import SubjectHistory
from ogive.state.scale.banking import load_bank
from ogive.state.scale.log import LogEvidence, Signature
from ogive.state.scale.scale import Scale

from .ledger import (
    any_voided,
    earlier_sending,
    only_subject_of,
    record_of,
    senders_of,
    stored_form,
    summarised_in,
)
from .recording import MICROSECONDS, Clock, record

_RECORDED_AT_ONCE = 32 * LONGEST_STEP


class RecordingRunner(Runner):
    """After a correction, the scale is recomputed when it is next read."""

    def __init__(self, settings: Settings, bank: Bank | None, *, selects: bool) -> None:
        super().__init__(settings, self._start_scale, selects=selects)
        self.runs_closed_at = -math.inf
        self._bank = bank
        self._clock = Clock()
        self._summaries: dict[str, bytes] = {}  # each scale before any kept response
        self._later_banks = defaultdict[str, list[tuple[int, Bank]]](list)
        self._unsettled: set[str] = set()

    def take_in(self, scale: str, responses: Sequence[Response]) -> list[Decision]:
        """Records and measures one scale's checked responses."""
        arrival = self._now()
        decisions = []
        for start in range(0, len(responses), _RECORDED_AT_ONCE):
            decisions += self._take_in(scale, responses[start : start + _RECORDED_AT_ONCE], arrival)
        return decisions

    def look_up(self, scale: str, where: Where, offset: int, limit: int) -> ResponsePage:
        from .lookup import page_of

        if offset < 0 or limit < 1:
            raise ValueError("`offset` must be 0 or more, and `limit` 1 or more")
        state = self.processor(scale).scale
        return page_of(scale, state, self._histories(scale, where.subject), where, offset, limit)

    def add_correction(self, scale: str, correction: Correction) -> CorrectionRecord:
        from .lookup import count_changes

        state = self.processor(scale).scale
        if earlier := earlier_sending(correction, state.log):
            return record_of(earlier, scale, state.log)
        stored = stored_form(correction.with_id(), state, self._signature())
        histories = self._histories(scale, only_subject_of(correction, state))
        stored.responses = count_changes(state, histories, stored)
        stored.summarised = summarised_in(histories, correction)
        if not correction.dry_run:
            self._note(scale, LogEvidence(correction=stored))
        return record_of(stored, scale, state.log)

    def undo_correction(self, scale: str, correction_id: str) -> CorrectionRecord:
        log = self.processor(scale).scale.log
        if correction_id not in log.corrections:
            raise KeyError(f"scale {scale!r} has no correction {correction_id!r}")
        self._note(scale, LogEvidence(undone=(correction_id, self._signature())))
        return record_of(log.corrections[correction_id], scale, log)

    def replace_bank(self, scale: str, bank: Bank) -> None:
        self.settle(scale)
        state = self.processor(scale).scale
        bank = with_priors(bank, state, self.settings.text_model)
        load_bank(state, bank)
        if self._histories(scale, None):
            self._later_banks[scale].append((self._clock.advance(), bank))
        else:
            self._summaries[scale] = state.to_bytes()
        self.follow_items(scale)

    def accept_alert(self, alert: Alert) -> Alert:
        self.processor(alert.scale).scale.log.absorb(LogEvidence(accepted=(alert.id, self._clock.advance())))
        return super().accept_alert(alert)

    def settle_all(self) -> None:
        for scale in sorted(self._unsettled):
            self.settle(scale)

    def settle(self, scale: str) -> None:
        """Recomputes the scale, if its history has been corrected since the last time."""
        if scale not in self._unsettled:
            return
        from .adoption import adopt, adopt_alerts
        from .recompute import Recomputation, succeed

        old = self.processors[scale].scale
        recomputed = Recomputation(
            name=scale,
            settings=self.settings,
            summary=Scale.from_bytes(self._summaries[scale]),
            log=old.log,
            histories=self._histories(scale, None),
            until=None,
            alerts=self.registry.of_scale(scale),
            banks=self._later_banks[scale],
            idle_since=self.runs_closed_at,
            schedule=self.refits[scale],
        ).run()
        succeed(old, recomputed.scale)
        processor = self.set_up(scale, recomputed.scale)
        parties = [recomputed.party(name) for name in recomputed.names()]
        _, parties = adopt(self.subjects, processor, self.settings, parties, self._clock.position)
        adopt_alerts(self.registry, scale, parties, None)
        old.log.recomputed_edits = old.log.edits
        self._unsettled.remove(scale)

    def _take_in(self, scale: str, responses: Sequence[Response], arrival: float) -> list[Decision]:
        arrivals = np.full(len(responses), arrival)
        recorded = record(self.subjects, scale, responses, arrivals, self._clock)
        decisions = []
        for step in self.steps(scale, responses, arrivals, recorded.repeats):
            decisions += step.decisions()
        if any_voided(responses, self.processor(scale).scale.log):
            self._note(scale, LogEvidence(is_edit=True))
        if recorded.edits:
            from .adoption import restart_edited

            self._note(scale, LogEvidence(is_edit=True))
            processor = self.processor(scale)
            restart_edited(
                self.subjects, processor, self.settings, recorded, responses, decisions, self._clock.position
            )
        recorded.label(decisions)
        for slot in recorded.sealed:
            if self.subjects.histories[slot].is_longer_than(self.settings.history_limit):
                self._fold(scale, slot)
        return decisions

    def _fold(self, scale: str, slot: int) -> None:
        from .folding import adopt_fold, fold

        history = self.subjects.histories[slot]
        summary = Scale.from_bytes(self._summaries[scale])
        log = self.processors[scale].scale.log
        while history.is_longer_than(self.settings.history_limit):
            folded = fold(
                history, summary, log, self.registry.of_scale(scale), self.settings, self.refits[scale]
            )
            log.last_folded = self._now()
            adopt_fold(self.subjects, slot, folded)
        self._summaries[scale] = summary.to_bytes()

    def _histories(self, scale: str, subject: str | None) -> list[SubjectHistory]:
        """Of the subject and all who were merged into it, or with no subject, of the whole scale."""
        slots = self.subjects.slots.get(scale, {})
        names = slots if subject is None else senders_of(subject, self.processor(scale).scale.log)
        return [self.subjects.histories[slots[name]] for name in names if name in slots]

    def _note(self, scale: str, evidence: LogEvidence) -> None:
        self.processor(scale).scale.log.absorb(evidence)
        self._unsettled.add(scale)

    def _now(self) -> float:
        """It rises with every call, so that a correction falls clearly between two responses."""
        return self._clock.advance() / MICROSECONDS

    def _signature(self) -> Signature:
        return Signature(None, self._now(), self._clock.position)

    def _start_scale(self, name: str) -> Scale:
        scale = Scale()
        file = self.settings.of_scale(name).bank
        bank = read_bank(file) if self._bank is None and file else self._bank
        if bank is not None:
            load_bank(scale, with_priors(bank, scale, self.settings.text_model))
        self._summaries[name] = scale.to_bytes()
        return scale
