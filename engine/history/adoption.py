"""Puts recomputed records and alerts in the place of those that subjects have."""

from collections.abc import Collection, Sequence

import numpy as np

from ogive.engine.monitor.alerts import AlertRegistry
from ogive.engine.scale_processor import ScaleProcessor
from ogive.schema.events import Response
from ogive.schema.outputs import Alert, Decision
from ogive.schema.settings import Settings
from ogive.state.scale.population import count_subject
from ogive.state.scale.scale import Scale
from ogive.state.subject.packing import FORECASTS
from ogive.state.subjects import Subjects, names_of

from .corrections import corrected
from .history_runner import HistoryRunner, in_time_order
from .ledger import merges_in
from .recompute import RecomputedParty, apply_renames
from .recording import MICROSECONDS, Recorded, arrival_of, response_in
from .table import table_of

# The entries that one commit measures again. Longer histories wait for the scale to be recomputed.
RESTART_ENTRIES = 20_000


def restart(
    subjects: Subjects, processor: ScaleProcessor, settings: Settings, slots: Collection[int], position: int
) -> list[int]:
    """Measures corrected subjects again at once, against the scale's present terms. Returns their slots.

    This keeps their next decisions right. Shared terms and alerts follow when the scale is recomputed.
    """
    receivers = {receiver for _, receiver in merges_in(processor.scale.log)}  # others hold their responses
    chosen = []
    room = RESTART_ENTRIES
    for slot in sorted(slots):
        size = subjects.histories[slot].size
        if size <= room and names_of(subjects.fields[slot])[1] not in receivers:
            chosen.append(slot)
            room -= size
    if not chosen:
        return []
    histories = [subjects.histories[slot] for slot in chosen]
    runner = _scratch_runner(processor, settings)
    apply_renames(runner.scale, processor.scale.log)
    runner.start_from_summaries(histories)
    table = corrected(table_of(histories), processor.scale.log.in_force()).table
    runner.measure(in_time_order(table.filter(table["subject"] == table["sender"])))
    names = [names_of(subjects.fields[slot])[1] for slot in chosen]
    records = [runner.subjects.record_of(slot) for slot in runner.subjects.slots_for(processor.name, names)]
    _replace_records(subjects, processor.scale, chosen, records, position)
    return chosen


def restart_edited(
    subjects: Subjects,
    processor: ScaleProcessor,
    settings: Settings,
    recorded: Recorded,
    responses: Sequence[Response],
    decisions: list[Decision],
    position: int,
) -> list[int]:
    """Restarts the subjects whose responses a batch replaced or voided, and makes those decisions anew."""
    restarted = restart(subjects, processor, settings, set(recorded.edits.values()), position)
    rows = list(recorded.edits)
    edits = [responses[row] for row in rows]
    arrivals = np.full(len(rows), position / MICROSECONDS)
    step = processor.step(subjects, edits, arrivals, repeats=np.ones(len(rows), bool))
    for row, decision in zip(rows, step.decisions(), strict=True):
        decisions[row] = decision
    return restarted


def adopt(
    subjects: Subjects,
    processor: ScaleProcessor,
    settings: Settings,
    parties: Sequence[RecomputedParty],
    position: int,
) -> tuple[list[int], list[RecomputedParty]]:
    """Takes over the records of parties that were recomputed from their entries up to `position`.

    Returns the slots that changed, and the parties whose alerts are to be taken over too.
    """
    current = [party for party in parties if not _is_overtaken(subjects, processor.name, party, position)]
    with_records = [party for party in current if party.record]
    slots = subjects.slots_for(processor.name, [party.name for party in with_records])
    _catch_up(subjects, processor, settings, dict(zip(slots, with_records, strict=True)), position)
    _replace_records(
        subjects, processor.scale, slots, [party.record or [] for party in with_records], position
    )
    return slots, current


def adopt_alerts(
    registry: AlertRegistry, scale: str, parties: Sequence[RecomputedParty], base_url: str | None
) -> list[Alert]:
    """Returns the alerts that are new, or whose status or severity changed."""
    news = []
    for party in parties:
        if party.alerts or party.known_alerts:
            news += registry.supersede(scale, party.name, party.alerts, party.known_alerts, base_url)
    return news


def _is_overtaken(subjects: Subjects, scale: str, party: RecomputedParty, position: int) -> bool:
    """Whether the subject has been erased, or measured again, since its history was read."""
    slot = subjects.slot_of(scale, party.name)
    if slot is None:
        return party.had_history
    history = subjects.histories[slot]
    return history.recomputed_at > position or (party.had_history and history.begins_after(position))


def _catch_up(
    subjects: Subjects,
    processor: ScaleProcessor,
    settings: Settings,
    parties: dict[int, RecomputedParty],
    position: int,
) -> None:
    """Adds the responses that came during the recomputation to the parties' records and alerts."""
    behind = []
    entries = []
    for slot, party in parties.items():
        later = subjects.histories[slot].entries_after(position)
        if new := [entry for entry in later if "replaces" not in entry and "void" not in entry]:
            behind.append(party)
            entries += [(entry, party.name) for entry in new]
    if not behind:
        return
    runner = _scratch_runner(processor, settings)
    slots = runner.subjects.slots_for(processor.name, [party.name for party in behind])
    runner.subjects.put_records(slots, [party.record or [] for party in behind])
    runner.registry.add(alert for party in behind for alert in party.alerts)
    responses = [response_in(entry, name, processor.name) for entry, name in entries]
    arrivals = np.array([arrival_of(entry) for entry, _ in entries])
    step = runner.processor(processor.name).step(runner.subjects, responses, arrivals)
    runner.registry.record(step.findings, None)
    for slot, party in zip(slots, behind, strict=True):
        party.record = runner.subjects.record_of(slot)
        party.alerts = runner.registry.of_subject(processor.name, party.name)


def _scratch_runner(processor: ScaleProcessor, settings: Settings) -> HistoryRunner:
    """On a copy of the scale, which has learned from these responses already and must not do so again."""
    copy = Scale.from_bytes(processor.scale.to_bytes())
    runner = HistoryRunner(settings, processor.name, copy, schedule=[])
    runner.solves = False
    return runner


def _replace_records(
    subjects: Subjects, scale: Scale, slots: Sequence[int], records: Sequence[list[bytes]], position: int
) -> None:
    """A subject keeps what does not come from its responses."""
    places = np.array(slots, np.int64)
    before = subjects.records.heads[places]
    for slot, record in zip(slots, records, strict=True):
        record[1 + FORECASTS] = subjects.rows(slot, FORECASTS).tobytes()
    subjects.put_records(slots, records)

    heads = subjects.records.heads
    heads["arrival"][places] = np.where(before["arrival"] > 0, before["arrival"], heads["arrival"][places])
    # The item that a subject has been given stays, unless its own responses have changed in number.
    is_same = heads["sequence"][places] == before["sequence"]
    for name in ("next_item", "bank_version"):
        heads["standing"][name][places] = np.where(is_same, before["standing"][name], 0)

    for counts, change in ((before, -1), (heads[places], 1)):
        for theta in counts["standing"]["theta"][counts["sequence"] > 0].tolist():
            count_subject(scale.population[0], theta, change)
    lost = np.maximum(before["sequence"] - heads["sequence"][places], 0)
    for slot, count in zip(slots, lost.tolist(), strict=True):
        history = subjects.histories[slot]
        history.sequence_offset += count  # consumers drop a decision whose sequence they have seen
        history.recomputed_at = position
    subjects.has_sequence_offsets |= bool(lost.any())
