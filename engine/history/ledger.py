"""The record of a scale's corrections: making its entries, and reading them."""

from collections.abc import Iterable
from functools import lru_cache

import msgspec

from ogive.schema.corrections import MAX_CORRECTIONS, Correction, CorrectionRecord
from ogive.schema.events import Response, iso_time
from ogive.state.format import key_of
from ogive.state.history.subject_history import SubjectHistory
from ogive.state.scale.log import ScaleLog, Signature, StoredCorrection
from ogive.state.scale.scale import Scale
from ogive.state.subjects import names_of

_decode = lru_cache(MAX_CORRECTIONS)(msgspec.json.Decoder(Correction).decode)


def stored_form(correction: Correction, scale: Scale, made: Signature) -> StoredCorrection:
    """Raises `ValueError` if the scale has no room for another."""
    if len(scale.log.corrections) >= MAX_CORRECTIONS:
        raise ValueError(f"a scale may have {MAX_CORRECTIONS:,} corrections")
    skill = correction.where.skill
    return StoredCorrection(
        id=correction.id or "",
        action=correction.action,
        request=msgspec.json.encode(correction),
        subject_keys=list(map(key_of, correction.subjects())),
        made=made,
        bank_version=scale.bank_version,
        voided_id=correction.where.id if correction.action == "void" else None,
        items_of_skill=scale.items_with(skill) if skill else [],
    )


def earlier_sending(correction: Correction, log: ScaleLog) -> StoredCorrection | None:
    """The correction that has this one's id. Raises `ValueError` if that is another."""
    earlier = log.corrections.get(correction.id or "")
    if earlier and earlier.request and earlier.request != msgspec.json.encode(correction):
        raise ValueError(f"another correction has the id {correction.id!r}")
    return earlier


def correction_in(stored: StoredCorrection) -> Correction:
    return _decode(stored.request)


def any_voided(responses: Iterable[Response], log: ScaleLog) -> bool:
    """Whether a correction has voided one of these by its id, before it came."""
    return bool(log.voided_ids) and any(response.id in log.voided_ids for response in responses)


def merges_in(log: ScaleLog) -> list[tuple[str, str]]:
    """Each merge that is in force, as the subject that gave its responses and the one that got them."""
    merges = (correction_in(each) for each in log.in_force() if each.action == "merge")
    return [(merge.where.subject or "", merge.into or "") for merge in merges]


def senders_of(subject: str, log: ScaleLog) -> list[str]:
    """The subject, and all that have been merged into it."""
    senders = [subject]
    for giver, receiver in reversed(merges_in(log)):
        if receiver in senders and giver not in senders:
            senders.append(giver)
    return senders


def only_subject_of(correction: Correction, scale: Scale) -> str | None:
    """None if it may concern any subject's responses, as the merge of someone's opponent does."""
    subject = correction.where.subject
    return None if correction.into and subject in scale.joint_model.contenders.rows else subject


def summarised_in(histories: Iterable[SubjectHistory], correction: Correction) -> int:
    """How many responses the correction may concern, of which only a summary is kept."""
    where = correction.where
    return sum(
        history.summarised
        for history in histories
        if history.summarised
        and where.subject in (None, names_of(history.subject_field)[1])
        and not (isinstance(where.since, float | int) and where.since > history.summarised_until)
    )


def record_of(stored: StoredCorrection, scale: str, log: ScaleLog) -> CorrectionRecord:
    correction = correction_in(stored) if stored.request else None
    is_dry_run = correction is not None and correction.dry_run
    record = CorrectionRecord(
        id=None if is_dry_run else stored.id,
        scale=scale,
        action=stored.action,
        correction=correction,
        responses=stored.responses,
        summarised=stored.summarised,
        by=stored.made.by,
        time=_time_of(stored.made),
    )
    if stored.summarised:
        record.note = (
            f"It cannot change any of {stored.summarised:,} older responses, of which only a summary is kept."
        )
    if undone := log.undone.get(stored.id):
        record.undone_by = undone.by
        record.undone_time = _time_of(undone)
        if stored.made.arrival < log.last_folded:
            record.note = (
                "Any responses that were folded into a summary while it was in force stay corrected."
            )
    return record


def records_of(scale: str, log: ScaleLog) -> list[CorrectionRecord]:
    """The newest first."""
    newest = sorted(log.corrections.values(), key=lambda each: (each.made.arrival, each.made.position))[::-1]
    return [record_of(stored, scale, log) for stored in newest]


def _time_of(signature: Signature) -> str:
    return iso_time(round(signature.arrival, 3))
