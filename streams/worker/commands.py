"""Carries out commands, as part of the commit of the fetch that they came in."""

from collections.abc import Mapping

import msgspec

from ogive.engine.history.adoption import adopt, adopt_alerts, restart
from ogive.engine.history.erasure import erase_responses, forget_opponent, tombstone_for
from ogive.engine.history.folding import adopt_fold
from ogive.engine.history.ledger import earlier_sending, record_of, stored_form
from ogive.engine.monitor.changes import accept_alert
from ogive.engine.reads.registered_forecasts import register, view_of
from ogive.engine.reads.subjects import history_of
from ogive.engine.scale_processor import ScaleProcessor
from ogive.engine.step.run_counts import FEWEST_PAIRS
from ogive.schema.corrections import CorrectionMessage
from ogive.schema.events import InvalidResponseError, Problem
from ogive.schema.outputs import Verdict
from ogive.state.format import key_of
from ogive.state.scale.joint_model import JointEvidence
from ogive.state.scale.log import LogEvidence, Signature
from ogive.state.scale.population import count_subject
from ogive.state.scale.scale import Baseline
from ogive.state.stores import Table
from ogive.state.subjects import subject_field

from .messages import Command, Staged
from .partitioning import tombstone_field
from .pending_commit import PendingCommit

_encode = msgspec.json.encode


class CommandRunner:
    """`staged` holds what the fetch's commands are to adopt, by its field."""

    def __init__(self, pending: PendingCommit, staged: Mapping[str, Staged]) -> None:
        self._pending = pending
        self._subjects = pending.subjects
        self._registry = pending.registry
        self._staged = staged

    def apply(self, row: int, command: Command, processor: ScaleProcessor | None) -> None:
        if processor is None:
            self._refuse(row, 404, f"there is no scale {command.scale!r}, and no room for one")
            return None
        slot = self._subjects.slot_of(command.scale, command.subject)
        # A subject that was only ever an opponent has no record, and neither has a judge or a tutor.
        is_contender = command.is_contender or command.subject in processor.scale.joint_model.contenders.rows
        is_known = is_contender or (slot is not None and self._is_stored(slot))
        match command.action:
            case "accept":
                return self._accept(row, command.alert, slot, processor)
            case "correct" if command.correction:
                return self._correct(row, command.correction, slot, processor)
            case "adopt":
                self._adopt(command.staged, processor)
            case "redact":
                self._registry.redact(command.alert, command.erased)
            case "verdict" if command.verdict and (is_known or command.verdict.role != "subject"):
                self._reconcile(command.verdict, slot, processor)
            case _ if not is_known:
                return self._refuse(row, 404, f"scale {command.scale!r} has no subject {command.subject!r}")
            case "erase":
                self._erase(command, slot, processor, is_contender)
            case "promise" if slot is not None:
                return self._register_forecast(row, command.due, slot, processor)
            case "forget" if slot is not None and forget_opponent(self._subjects, slot, command.erased):
                self._pending.touched.add(slot)
            case "trim" if slot is not None:
                self._trim(slot, command.positions, processor)
            case "expire" if slot is not None and self._is_unchanged(slot, command):
                self._erase(command, slot, processor, is_contender)
            case "close" if slot is not None and self._is_unchanged(slot, command):
                self._close_run(slot, processor)
        self._pending.answer(row, 204, b"")
        return None

    def _is_stored(self, slot: int) -> bool:
        """A response that was dropped leaves its subject a slot, and nothing else."""
        history = self._subjects.histories[slot]
        return bool(history.size or history.summarised or history.recomputed_at)

    def _is_unchanged(self, slot: int, command: Command) -> bool:
        """Whether the subject has not answered since the command was given."""
        return bool(self._subjects.records.heads["sequence"][slot] == command.sequence)

    def _refuse(self, row: int, status: int, problem: str) -> None:
        self._pending.answer(row, status, _encode(Problem(problem)))

    def _reconcile(self, verdict: Verdict, slot: int | None, processor: ScaleProcessor) -> None:
        version = None if slot is None else processor.alarm_context(self._subjects, slot).newest_version
        known = {alert.id for alert in self._registry.of_subject(verdict.scale, verdict.name)}
        news = self._registry.reconcile(verdict, self._pending.settings.public_url, version)
        self._pending.report_news(news, known)

    def _correct(
        self, row: int, message: CorrectionMessage, slot: int | None, processor: ScaleProcessor
    ) -> None:
        pending = self._pending
        scale = processor.scale
        signature = Signature(message.by, float(pending.fetch.arrivals[row]), pending.clock.advance())
        change = LogEvidence()
        if correction := message.correction:
            # The same record, read again, must get the same id.
            correction.id = correction.id or f"{key_of(pending.place(row, pending.fetch.topic_id)):016x}"
            try:
                stored = earlier_sending(correction, scale.log) or stored_form(correction, scale, signature)
            except ValueError as error:
                pending.reject(row, InvalidResponseError("invalid_field", None, str(error)))
                return
            if stored.responses is None:
                stored.responses = message.responses
                stored.summarised = message.summarised
            change.correction = stored
        else:
            change.undone = message.undo or "", signature
        scale.log.absorb(change)

        baseline = Baseline.of_population(scale)
        if slot is not None and self._is_stored(slot):
            restarted = restart(self._subjects, processor, pending.settings, [slot], signature.position)
            pending.note_recomputed(restarted)
        evidence = baseline.evidence()
        evidence.log = change
        pending.evidence[processor.name].append(evidence)
        if change.correction:
            pending.answer(row, 200, _encode(record_of(change.correction, processor.name, scale.log)))
        else:
            pending.answer(row, 204, b"")

    def _adopt(self, field: str, processor: ScaleProcessor) -> None:
        pending = self._pending
        if (staged := self._staged.get(field)) is None or field.encode() in pending.changes.drops[
            Table.STAGED
        ]:
            return  # the command has come twice
        pending.changes.drops[Table.STAGED].append(field.encode())
        baseline = Baseline.of_population(processor.scale)
        slots, parties = adopt(self._subjects, processor, pending.settings, staged.parties, staged.position)
        pending.note_recomputed(slots)
        pending.evidence[processor.name].append(baseline.evidence())
        known = {
            alert.id for party in parties for alert in self._registry.of_subject(processor.name, party.name)
        }
        news = adopt_alerts(self._registry, processor.name, parties, pending.settings.public_url)
        pending.report_news(news, known)
        for fold in staged.folds:
            if (slot := self._subjects.slot_of(processor.name, fold.name)) is not None:
                adopt_fold(self._subjects, slot, fold)
                pending.touched.add(slot)

    def _erase(
        self, command: Command, slot: int | None, processor: ScaleProcessor, is_contender: bool
    ) -> None:
        pending = self._pending
        scale = processor.scale
        heads = self._subjects.records.heads
        baseline = Baseline.of_population(scale)
        if slot is not None and heads["sequence"][slot]:
            count_subject(scale.population[0], heads["standing"]["theta"][slot], -1)
        evidence = baseline.evidence()
        evidence.log = LogEvidence(erased_key=key_of(command.subject))
        scale.log.absorb(evidence.log)
        if is_contender:
            evidence.joint_model = JointEvidence(erased=[command.subject])
            scale.joint_model.absorb(evidence.joint_model)
        pending.evidence[command.scale].append(evidence)

        self._registry.erase(command.scale, command.subject)
        erased = command.scale, "subject", command.subject
        pending.announced = [
            each for each in pending.announced if (each.scale, each.role, each.name) != erased
        ]
        field = subject_field(command.scale, command.subject)
        pending.erased.add(field)
        if slot is None:
            return

        tombstone = self._subjects.tombstones[field] = tombstone_for(self._subjects, slot)
        pending.changes.puts[Table.TOMBSTONES][tombstone_field(field)] = tombstone.to_bytes()
        pending.touched.discard(slot)
        pages, history = self._subjects.forget(slot)
        pending.changes.drops[Table.PAGES] += pages
        pending.changes.drops[Table.HISTORY] += history
        for table in (Table.SUBJECTS, Table.POSTERIORS, Table.STALE, Table.OPEN_RUNS):
            pending.changes.drops[table].append(field)

    def _trim(self, slot: int, positions: list[int], processor: ScaleProcessor) -> None:
        """For a history that holds an erased subject's responses among those of another."""
        pending = self._pending
        field = self._subjects.fields[slot]
        tombstone = self._subjects.tombstones[field] = erase_responses(self._subjects, slot, set(positions))
        pending.changes.puts[Table.TOMBSTONES][tombstone_field(field)] = tombstone.to_bytes()
        pending.touched.add(slot)
        baseline = Baseline.of_population(processor.scale)
        pending.note_recomputed(
            restart(self._subjects, processor, pending.settings, [slot], pending.clock.advance())
        )
        evidence = baseline.evidence()
        evidence.log = LogEvidence(is_edit=True)
        pending.evidence[processor.name].append(evidence)

    def _close_run(self, slot: int, processor: ScaleProcessor) -> None:
        self._pending.changes.drops[Table.OPEN_RUNS].append(self._subjects.fields[slot])
        if self._subjects.records.heads["run"]["pairs"][slot] >= FEWEST_PAIRS:
            self._pending.report(processor.close_run(self._subjects, slot))
            self._pending.touched.add(slot)

    def _accept(self, row: int, alert_id: str, slot: int | None, processor: ScaleProcessor) -> None:
        pending = self._pending
        if (alert := self._registry.alerts.get(alert_id)) is None:
            self._refuse(row, 404, f"there is no alert {alert_id!r}")
            return
        context = None if slot is None else processor.alarm_context(self._subjects, slot)
        accepted = accept_alert(self._registry, alert, context)
        if accepted is not alert:
            pending.announce([accepted])
            if context:
                pending.touched.add(context.slot)
            evidence = Baseline.of_population(processor.scale).evidence()
            evidence.log = LogEvidence(accepted=(alert.id, pending.clock.advance()))
            if alert.role == "item":
                evidence.cleared = alert.name
            pending.evidence[alert.scale].append(evidence)
        pending.answer(row, 200, _encode(accepted))

    def _register_forecast(self, row: int, due: float, slot: int, processor: ScaleProcessor) -> None:
        scale = processor.scale
        baseline = Baseline.of_population(scale)
        try:
            forecast = register(self._subjects, slot, history_of(self._subjects, slot, scale), scale, due)
        except ValueError as error:
            self._refuse(row, 400, str(error))
            return
        self._pending.touched.add(slot)
        self._pending.evidence[processor.name].append(baseline.evidence())
        self._pending.answer(row, 200, _encode(view_of(forecast)))
