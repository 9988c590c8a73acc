"""Everything that one fetch leads to, gathered so that it can be committed at once."""

import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import compress

import msgspec
import numpy as np

from ogive.engine.monitor.alerts import AlertRegistry
from ogive.engine.monitor.changes import accept_alert
from ogive.engine.monitor.findings import Change, Finding
from ogive.engine.reads.registered_forecasts import register, view_of
from ogive.engine.reads.subjects import history_of
from ogive.engine.scale_processor import ScaleProcessor
from ogive.engine.step.run_counts import FEWEST_PAIRS
from ogive.schema.events import MAX_RESPONSE_BYTES, InvalidResponseError, Problem, Response
from ogive.schema.outputs import Alert, Verdict
from ogive.state.scale.joint_model import JointEvidence
from ogive.state.scale.population import count_subject
from ogive.state.scale.scale import Baseline, ScaleEvidence
from ogive.state.stores import Commit, Table
from ogive.state.subject.subjects import Subjects, subject_field

from .messages import Answer, Command, Fetch, OpenRun, OutgoingRecords, Topic
from .metrics import Metrics

_json = msgspec.json.Encoder()
_pack = msgspec.msgpack.Encoder().encode


class PendingCommit:
    def __init__(
        self, fetch: Fetch, subjects: Subjects, registry: AlertRegistry, source: str, base_url: str
    ) -> None:
        self.evidence: defaultdict[str, list[ScaleEvidence]] = defaultdict(list)
        self.answers: defaultdict[str, list[Answer]] = defaultdict(list)  # by worker
        self.touched: set[int] = set()
        self.erased: set[bytes] = set()
        self.announced: list[Alert] = []
        self._fetch, self._subjects, self._registry = fetch, subjects, registry
        self._source, self._base_url = source, base_url
        self._outgoing: dict[tuple[Topic, int], OutgoingRecords] = {}
        self._commit = Commit()
        self._counts: list[tuple[str, int, int, int]] = []
        self._raised: list[Change | Alert] = []
        self._rejected: Counter[tuple[str, ...]] = Counter()
        self._forwarded = 0

    @property
    def outbox(self) -> list[OutgoingRecords]:
        return list(self._outgoing.values())

    def measure(self, processor: ScaleProcessor, rows: Sequence[int], responses: Sequence[Response]) -> None:
        fetch = self._fetch
        arrivals = fetch.arrivals if len(rows) == len(fetch.arrivals) else fetch.arrivals[rows]
        step = processor.step(self._subjects, responses, arrivals, with_evidence=True)
        decisions = _json.encode_lines(step.decisions()).split(b"\n")[:-1]
        self._post("decisions", [response.subject.encode() for response in responses], decisions)
        if fetch.reply_tos:
            for row, decision in zip(rows, decisions, strict=True):
                self._answer(row, 200, decision)
        if step.findings:
            self._report(step.findings)

        is_new = ~step.results.outcomes["is_repeat"]
        taken = step.observations["points"][is_new]
        self.touched.update(step.observations["slot"][is_new].tolist())
        errors = np.count_nonzero(np.isnan(taken))
        self._counts.append((processor.name, len(taken), int(errors), len(rows) - len(taken)))
        if step.evidence:
            self.evidence[processor.name].append(step.evidence)

    def reject(self, row: int, fault: InvalidResponseError) -> None:
        rejection = fault.rejection(self._place(row), self._fetch.values[row])
        self._post("rejected", [rejection.source.encode()], [_json.encode(rejection)])
        self._answer(row, 400, _json.encode(Problem(str(fault), fault.cause, fault.field)))
        self._rejected[fault.cause,] += 1

    def forward(self, row: int, response: Response, partition: int) -> None:
        """Moves a record to its subject's partition. It may get there twice, so it needs an id."""
        response.id = response.id or self._place(row, self._fetch.topic_id)
        response.time = float(self._fetch.arrivals[row]) if response.time is None else response.time
        if len(value := _json.encode(response)) > MAX_RESPONSE_BYTES:
            self.reject(row, InvalidResponseError("too_large", None, "is too large to move to its partition"))
        else:
            self._post("responses", [response.subject.encode()], [value], partition)
            self._forwarded += 1

    def apply_command(self, row: int, command: Command, processor: ScaleProcessor | None) -> None:
        slot = self._subjects.slot_of(command.scale, command.subject)
        # A subject that was only ever an opponent has no record, and neither has a judge or a tutor.
        is_known = processor and (
            slot is not None
            or command.is_contender
            or command.subject in processor.scale.joint_model.contenders.rows
        )
        match command.action:
            case "accept":
                self._accept(row, command.alert, slot, processor)
                return
            case "redact":
                self._registry.redact(command.alert, command.erased)
            case "verdict" if command.verdict and (is_known or command.verdict.role != "subject"):
                context = (
                    processor.alarm_context(self._subjects, slot) if processor and slot is not None else None
                )
                self._reconcile(command.verdict, context.newest_version if context else None)
            case _ if not processor or not is_known:
                problem = Problem(f"scale {command.scale!r} has no subject {command.subject!r}")
                self._answer(row, 404, _json.encode(problem))
                return
            case "erase":
                self._erase(command, slot, processor)
            case "promise" if slot is not None:
                self._stored_forecast(row, command.due, slot, processor)
                return
            case "expire" if slot is not None and self._is_unchanged(slot, command):
                self._erase(command, slot, processor)
            case "close" if slot is not None and self._is_unchanged(slot, command):
                self._close(slot, processor)
        self._answer(row, 204, b"")

    def _is_unchanged(self, slot: int, command: Command) -> bool:
        """Whether the subject has not answered since the command was given."""
        return bool(self._subjects.records.heads["sequence"][slot] == command.sequence)

    def _reconcile(self, verdict: Verdict, version: str | None) -> None:
        known = {alert.id for alert in self._registry.of_subject(verdict.scale, verdict.name)}
        self._announce(news := self._registry.reconcile(verdict, self._base_url, version))
        self._raised += [alert for alert in news if alert.id not in known]

    def _erase(self, command: Command, slot: int | None, processor: ScaleProcessor) -> None:
        subjects, scale, baseline = self._subjects, processor.scale, Baseline.of_population(processor.scale)
        if slot is not None:
            count_subject(scale.population[0], subjects.records.heads["standing"]["theta"][slot], -1)
        self.evidence[command.scale].append(evidence := baseline.evidence())
        if command.is_contender or command.subject in scale.joint_model.contenders.rows:
            evidence.joint_model = JointEvidence(erased=[command.subject])
            scale.joint_model.absorb(evidence.joint_model)
        self._registry.erase(command.scale, command.subject)
        erased = command.scale, "subject", command.subject
        self.announced = [each for each in self.announced if (each.scale, each.role, each.name) != erased]
        self.erased.add(subject_field(command.scale, command.subject))
        if slot is None:
            return
        self.touched.discard(slot)
        self._commit.drops[Table.PAGES] += subjects.forget(slot)
        for table in (Table.SUBJECTS, Table.POSTERIORS, Table.STALE, Table.OPEN_RUNS):
            self._commit.drops[table].append(subjects.fields[slot])

    def _close(self, slot: int, processor: ScaleProcessor) -> None:
        self._commit.drops[Table.OPEN_RUNS].append(self._subjects.fields[slot])
        if self._subjects.records.heads["run"]["pairs"][slot] >= FEWEST_PAIRS:
            self._report(processor.close_run(self._subjects, slot))
            self.touched.add(slot)

    def _accept(self, row: int, alert_id: str, slot: int | None, processor: ScaleProcessor | None) -> None:
        if (alert := self._registry.alerts.get(alert_id)) is None:
            self._answer(row, 404, _json.encode(Problem(f"there is no alert {alert_id!r}")))
            return
        context = processor.alarm_context(self._subjects, slot) if processor and slot is not None else None
        if (accepted := accept_alert(self._registry, alert, context)) is not alert:
            self._announce([accepted])
            self.touched.update([context.slot] if context else [])
            if alert.role == "item" and processor:
                self.evidence[alert.scale].append(
                    evidence := Baseline.of_population(processor.scale).evidence()
                )
                evidence.cleared = alert.name
        self._answer(row, 200, _json.encode(accepted))

    def _stored_forecast(self, row: int, due: float, slot: int, processor: ScaleProcessor) -> None:
        scale, baseline = processor.scale, Baseline.of_population(processor.scale)
        try:
            stored_forecast = register(
                self._subjects, slot, history_of(self._subjects, slot, scale), scale, due
            )
        except ValueError as error:
            self._answer(row, 400, _json.encode(Problem(str(error))))
        else:
            self.touched.add(slot)
            self.evidence[processor.name].append(baseline.evidence())
            self._answer(row, 200, _json.encode(view_of(stored_forecast)))

    def commit(self, number: int, *, with_outbox: bool) -> Commit:
        commit = self._commit
        slots, heads = list(self.touched), self._subjects.records.heads
        changes = self._subjects.drain_changes(slots)
        for slot in compress(slots, (heads["run"]["pairs"][slots] >= FEWEST_PAIRS).tolist()):
            run = OpenRun(heads["sequence"].item(slot), time.time())
            commit.puts[Table.OPEN_RUNS][self._subjects.fields[slot]] = _pack(run)
        commit.puts[Table.SUBJECTS], commit.puts[Table.PAGES] = changes.heads, changes.pages
        commit.drops[Table.PAGES] += changes.dropped_pages
        for alert_id, alert in self._registry.drain_changes().items():
            if alert is None:
                commit.drops[Table.ALERTS].append(alert_id.encode())
            else:
                commit.puts[Table.ALERTS][alert_id.encode()] = _json.encode(alert)
        if self.evidence:
            commit.puts[Table.EVIDENCE][b"%d" % number] = _pack(self.evidence)
        commit.puts[Table.PROGRESS][b"offset"] = b"%d" % (self._fetch.offsets[-1] + 1)
        if with_outbox:
            commit.puts[Table.PROGRESS][b"outbox"] = _pack(self.outbox)
        return commit

    def count(self, metrics: Metrics) -> None:
        for scale, responses, errors, duplicates in self._counts:
            label = (metrics.label(scale),)
            metrics.responses[label] += responses
            metrics.errors[label] += errors
            metrics.duplicates[label] += duplicates
        for change in self._raised:
            metrics.alerts[metrics.label(change.scale), change.kind] += 1
        metrics.rejected.update(self._rejected)
        metrics.forwarded += self._forwarded
        metrics.on_erased(self.erased)

    def _place(self, row: int, topic_id: str | None = None) -> str:
        return f"{topic_id or self._source}:{self._fetch.partition}:{self._fetch.offsets[row]}"

    def _report(self, findings: list[Finding]) -> None:
        self._announce(self._registry.record(findings, self._base_url))
        self._raised += [finding for finding in findings if isinstance(finding, Change)]

    def _announce(self, alerts: list[Alert]) -> None:
        if alerts:
            self.announced += alerts
            self._post("alerts", [alert.name.encode() for alert in alerts], list(map(_json.encode, alerts)))

    def _post(
        self, topic: Topic, keys: list[bytes], values: list[bytes], partition: int | None = None
    ) -> None:
        address = topic, self._fetch.partition if partition is None else partition
        if outgoing := self._outgoing.get(address):
            outgoing.keys += keys
            outgoing.values += values
        else:
            self._outgoing[address] = OutgoingRecords(*address, keys, values)

    def _answer(self, row: int, status: int, body: bytes) -> None:
        if reply_to := self._fetch.reply_tos.get(row):
            self.answers[reply_to.worker].append(Answer(reply_to.request, reply_to.index, status, body))
