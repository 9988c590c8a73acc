"""Everything that one fetch leads to, gathered so that it can be committed at once."""

import time
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from itertools import compress

import msgspec
import numpy as np

from ogive.engine.history.adoption import restart_edited
from ogive.engine.history.ledger import any_voided
from ogive.engine.history.recording import Clock, record
from ogive.engine.monitor.alerts import AlertRegistry
from ogive.engine.monitor.findings import Finding, FoundChange
from ogive.engine.scale_processor import ScaleProcessor
from ogive.engine.step.run_counts import FEWEST_PAIRS
from ogive.schema.events import MAX_RESPONSE_BYTES, InvalidResponseError, Problem, Response
from ogive.schema.outputs import Alert
from ogive.schema.settings import Settings
from ogive.state.scale.log import LogEvidence
from ogive.state.scale.scale import Baseline, ScaleEvidence
from ogive.state.stores import Commit, Table
from ogive.state.stores.base import CLOCK
from ogive.state.subjects import Subjects

from .messages import Answer, Fetch, OpenRun, OutgoingRecords, Topic
from .metrics import Metrics

_json = msgspec.json.Encoder()
_pack = msgspec.msgpack.Encoder().encode


def add_subjects(commit: Commit, subjects: Subjects, slots: Sequence[int]) -> None:
    """Adds what has changed in these subjects' records and histories."""
    changes = subjects.drain_changes(slots)
    commit.puts[Table.SUBJECTS] = changes.heads
    commit.puts[Table.PAGES] = changes.pages
    commit.drops[Table.PAGES] += changes.dropped_pages
    for field, value in changes.history.items():
        if value is None:
            commit.drops[Table.HISTORY].append(field)
        else:
            commit.puts[Table.HISTORY][field] = value


class PendingCommit:
    def __init__(
        self, fetch: Fetch, subjects: Subjects, registry: AlertRegistry, clock: Clock, settings: Settings
    ) -> None:
        self.fetch = fetch
        self.subjects = subjects
        self.registry = registry
        self.clock = clock
        self.settings = settings
        self.changes = Commit()
        self.evidence: defaultdict[str, list[ScaleEvidence]] = defaultdict(list)
        self.answers: defaultdict[str, list[Answer]] = defaultdict(list)  # by worker
        self.touched: set[int] = set()  # the slots of the subjects that have changed
        self.recomputed: set[bytes] = set()  # subjects whose stored trajectory must be dropped
        self.erased: set[bytes] = set()
        self.announced: list[Alert] = []  # new, or of another status or severity
        self._outgoing: dict[tuple[Topic, int], OutgoingRecords] = {}
        self._counts: list[tuple[str, int, int, int]] = []  # scale, new responses, errors, repeats
        self._raised: list[FoundChange | Alert] = []
        self._rejected: Counter[tuple[str, ...]] = Counter()
        self._forwarded = 0

    @property
    def outbox(self) -> list[OutgoingRecords]:
        return list(self._outgoing.values())

    def measure(self, processor: ScaleProcessor, rows: Sequence[int], responses: Sequence[Response]) -> None:
        """Adds one scale's responses to their histories, runs the batch step, and queues the decisions."""
        fetch = self.fetch
        subjects = self.subjects
        arrivals = fetch.arrivals if len(rows) == len(fetch.arrivals) else fetch.arrivals[rows]
        recorded = record(subjects, processor.name, responses, arrivals, self.clock)
        step = processor.step(subjects, responses, arrivals, repeats=recorded.repeats, with_evidence=True)
        decisions = step.decisions()
        self.touched |= recorded.appended
        if step.findings:
            self.report(step.findings)

        is_new = ~step.observations["is_repeat"]
        longest = self.settings.history_limit
        assert step.evidence
        step.evidence.log = LogEvidence(
            earliest_arrival=float(arrivals.min(where=is_new, initial=np.inf)),
            is_edit=bool(recorded.edits) or any_voided(responses, processor.scale.log),
            responses=int(np.count_nonzero(is_new)),
            has_long_history=any(
                subjects.histories[slot].is_longer_than(longest) for slot in recorded.sealed
            ),
        )
        self.evidence[processor.name].append(step.evidence)
        if recorded.edits:  # a replacement or a void: its subject is measured again from its history
            subjects.records.heads["arrival"][list(recorded.edits.values())] = time.time()
            baseline = Baseline.of_population(processor.scale)
            position = self.clock.position
            restarted = restart_edited(
                subjects, processor, self.settings, recorded, responses, decisions, position
            )
            self.note_recomputed(restarted)
            self.evidence[processor.name].append(baseline.evidence())
        recorded.label(decisions)

        encoded = _json.encode_lines(decisions).split(b"\n")[:-1]
        self._add_to_outbox("decisions", [response.subject.encode() for response in responses], encoded)
        if fetch.reply_tos:
            for row, decision in zip(rows, encoded, strict=True):
                self.answer(row, 200, decision)
        points = step.observations["points"][is_new]
        errors = int(np.count_nonzero(np.isnan(points)))
        self._counts.append((processor.name, len(points), errors, len(rows) - len(points)))

    def note_recomputed(self, slots: Iterable[int]) -> None:
        for slot in slots:
            self.touched.add(slot)
            self.recomputed.add(self.subjects.fields[slot])

    def reject(self, row: int, fault: InvalidResponseError) -> None:
        rejection = fault.rejection(self.place(row), self.fetch.values[row])
        self._add_to_outbox("rejected", [rejection.source.encode()], [_json.encode(rejection)])
        self.answer(row, 400, _json.encode(Problem(str(fault), fault.cause, fault.field)))
        self._rejected[fault.cause,] += 1

    def forward(self, row: int, response: Response, partition: int) -> None:
        """Moves a record to its subject's partition. It may get there twice, so it needs an id."""
        response.id = response.id or self.place(row, self.fetch.topic_id)
        response.time = float(self.fetch.arrivals[row]) if response.time is None else response.time
        if len(value := _json.encode(response)) > MAX_RESPONSE_BYTES:
            self.reject(row, InvalidResponseError("too_large", None, "is too large to move to its partition"))
        else:
            self._add_to_outbox("responses", [response.subject.encode()], [value], partition)
            self._forwarded += 1

    def commit(self, number: int, *, with_outbox: bool) -> Commit:
        """Returns the writes of the partition's commit with this number. It stores nothing itself."""
        commit = self.changes
        slots = list(self.touched)
        heads = self.subjects.records.heads
        add_subjects(commit, self.subjects, slots)
        commit.drops[Table.POSTERIORS] += self.recomputed
        for slot in compress(slots, (heads["run"]["pairs"][slots] >= FEWEST_PAIRS).tolist()):
            run = OpenRun(heads["sequence"].item(slot), time.time())
            commit.puts[Table.OPEN_RUNS][self.subjects.fields[slot]] = _pack(run)
        for alert_id, alert in self.registry.drain_changes().items():
            if alert is None:
                commit.drops[Table.ALERTS].append(alert_id.encode())
            else:
                commit.puts[Table.ALERTS][alert_id.encode()] = _json.encode(alert)
        if self.evidence:
            commit.puts[Table.EVIDENCE][b"%d" % number] = _pack(self.evidence)
        commit.puts[Table.PROGRESS][b"offset"] = b"%d" % (self.fetch.offsets[-1] + 1)
        commit.puts[Table.PROGRESS][CLOCK] = b"%d" % self.clock.position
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

    def place(self, row: int, topic_id: str | None = None) -> str:
        """Where a record stands, as topic:partition:offset."""
        return f"{topic_id or self.settings.responses_topic}:{self.fetch.partition}:{self.fetch.offsets[row]}"

    def report(self, findings: list[Finding]) -> None:
        """Turns findings into alerts, and queues those that are new or have changed."""
        self.announce(self.registry.record(findings, self.settings.public_url))
        self._raised += [finding for finding in findings if isinstance(finding, FoundChange)]

    def report_news(self, alerts: list[Alert], known_ids: Collection[str]) -> None:
        """For alerts that were brought in line with a solve or a recomputation."""
        self.announce(alerts)
        self._raised += [alert for alert in alerts if alert.id not in known_ids]

    def announce(self, alerts: list[Alert]) -> None:
        """Queues alerts for their topic and for the webhook."""
        if alerts:
            self.announced += alerts
            self._add_to_outbox(
                "alerts", [alert.name.encode() for alert in alerts], list(map(_json.encode, alerts))
            )

    def _add_to_outbox(
        self, topic: Topic, keys: list[bytes], values: list[bytes], partition: int | None = None
    ) -> None:
        address = topic, self.fetch.partition if partition is None else partition
        if outgoing := self._outgoing.get(address):
            outgoing.keys += keys
            outgoing.values += values
        else:
            self._outgoing[address] = OutgoingRecords(*address, keys, values)

    def answer(self, row: int, status: int, body: bytes) -> None:
        """Queues the reply to a record that came over HTTP. Other records get none."""
        if reply_to := self.fetch.reply_tos.get(row):
            self.answers[reply_to.worker].append(Answer(reply_to.request, reply_to.index, status, body))
