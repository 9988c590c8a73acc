"""Scores a partition's registered forecasts as their subjects answer, and registers more of its own."""

from collections.abc import Mapping, Sequence
from itertools import islice

import msgspec
import numpy as np

from ogive.engine.reads.registered_forecasts import AUTOMATIC, register, settle
from ogive.engine.reads.subjects import history_of
from ogive.engine.scale_processor import ScaleProcessor
from ogive.models.dynamics.prior import STEP
from ogive.state.scale.scale import Baseline, ScaleEvidence
from ogive.state.stores import Commit, Table
from ogive.state.subject.packing import FORECASTS
from ogive.state.subjects import Subjects
from ogive.streams.worker.partition import Partition
from ogive.streams.worker.pending_commit import add_subjects
from ogive.streams.worker.worker import Worker

_NEW_PER_ROUND = 8  # each holds decisions up for a fraction of a millisecond, so a busy scale gets a sample
_FEWEST_SITTINGS = 3


def score_and_register(
    worker: Worker, partition: Partition, slots: Mapping[str, Sequence[int]], commit: Commit
) -> None:
    """Adds to the partition's next commit what has come of these subjects, which are listed by scale."""
    subjects, number = partition.subjects, partition.commits + 1
    changed, evidence = set[int](), dict[str, list[ScaleEvidence]]()
    for name, own in slots.items():
        processor = worker.scales.processors[name]
        baseline = Baseline.of_population(processor.scale)
        if not processor.scale.joint_model.is_joint and (news := _review(processor, subjects, own)):
            changed |= news
            evidence[name] = [baseline.evidence()]
    if changed:
        add_subjects(commit, subjects, list(changed))
        commit.puts[Table.EVIDENCE][b"%d" % number] = msgspec.msgpack.encode(evidence)
        worker.scales.keep(partition.number, number, evidence)


def _review(processor: ScaleProcessor, subjects: Subjects, slots: Sequence[int]) -> set[int]:
    """Returns the subjects whose forecasts were scored or added to."""
    scale, own, records = processor.scale, np.array(slots, np.int64), subjects.records
    changed = set[int]()
    heads, spans = records.heads[own], records.forecasts.spans[own]
    latest = np.where(heads["axis"] == STEP, heads["step"], heads["time"])
    for slot, position in zip(
        own[spans["size"] > 0].tolist(), latest[spans["size"] > 0].tolist(), strict=True
    ):
        if any(due <= position and measured != measured for due, measured in _dues(subjects, slot)):
            gap = 60 * processor.settings.session_gap_minutes
            if settle(subjects, slot, history_of(subjects, slot, scale), scale, gap):
                changed.add(slot)

    is_seasoned = (heads["sessions"] >= _FEWEST_SITTINGS) | (heads["axis"] == STEP)
    is_fitted = scale.fitted["trend_posteriors"]["unit"][0, heads["axis"]] > 0
    idle = (slot for slot in own[is_seasoned & is_fitted].tolist() if _wants_one(subjects, slot))
    for slot in islice(idle, _NEW_PER_ROUND):
        history = history_of(subjects, slot, scale)
        if len(np.unique(history.sites["position"])) >= _FEWEST_SITTINGS:
            register(subjects, slot, history, scale, None)
            changed.add(slot)
    return changed


def _dues(subjects: Subjects, slot: int) -> list[tuple[float, float]]:
    return list(subjects.rows(slot, FORECASTS)[["due", "measured"]].tolist())


def _wants_one(subjects: Subjects, slot: int) -> bool:
    rows = subjects.rows(slot, FORECASTS)
    return not len(rows) or not np.isnan(rows["measured"][rows["key"] == AUTOMATIC]).any()
