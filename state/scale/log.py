"""What has been done to a scale: its corrections, and how far its estimates have followed."""

import math

from msgspec import Struct


class Signature(Struct):
    """Who asked for something, and when."""

    by: str | None
    arrival: float  # Unix seconds
    position: int  # on the clock of the partition that committed it


class StoredCorrection(Struct):
    id: str
    action: str
    request: bytes  # as JSON; empty once a subject that it names has been erased
    subject_keys: list[int]  # of the subjects that it names
    made: Signature
    bank_version: int
    voided_id: str | None = None  # if it voids by id
    items_of_skill: list[str] = []  # those that had the skill of its filter, when it was made
    responses: int | None = None  # that it changed; None until they have been counted
    summarised: int = 0  # responses that it may concern, and could not reach


class LogEvidence(Struct, array_like=True):
    """What one commit adds to a scale's log."""

    earliest_arrival: float = math.inf  # of its new responses
    is_edit: bool = False  # it changed what earlier responses say
    correction: StoredCorrection | None = None
    undone: tuple[str, Signature] | None = None
    erased_key: int = 0
    has_long_history: bool = False
    responses: int = 0  # that are new
    accepted: tuple[str, int] | None = None  # an alert's id, and the position of that moment


class ScaleLog(Struct):
    corrections: dict[str, StoredCorrection] = {}
    undone: dict[str, Signature] = {}  # apart, since an undo may be merged before its correction
    last_corrected: float = -math.inf  # the latest arrival of a correction
    voided_ids: set[str] = set()  # that any correction has named
    has_long_history: bool = False  # one that is due to be folded
    edits: int = 0
    recomputed_edits: int = 0  # those that the scale's estimates and alerts cover
    responses_since: int = 0  # the last recomputation; they have only been measured as they arrived
    accepted: dict[str, int] = {}  # by an alert's id, the position at which it was accepted
    last_folded: float = -math.inf  # when responses were last folded into a summary, in Unix seconds
    reported_responses: int = 0  # that the alerts on judges, tutors and items cover

    # Only in a scale's summary:
    summarised_alerts: list[str] = []  # raised on responses that are no longer kept
    later_banks: list[tuple[int, bytes]] = []  # each as a file, with the position at which it was loaded
    folded_before: dict[int, int] = {}  # by a subject's key, the position before which its entries are in

    @property
    def needs_recomputing(self) -> bool:
        return self.edits > self.recomputed_edits

    def in_force(self) -> list[StoredCorrection]:
        """In the order that they were made."""
        standing = [each for each in self.corrections.values() if each.request and each.id not in self.undone]
        return sorted(standing, key=lambda each: (each.made.arrival, each.made.position))

    def absorb(self, evidence: LogEvidence) -> None:
        # A response that was sent before a correction may be read after it, from another partition.
        is_edit = evidence.is_edit or evidence.earliest_arrival <= self.last_corrected
        if evidence.correction and evidence.correction.id not in self.corrections:
            self._add(evidence.correction)
            is_edit = True
        if evidence.undone and evidence.undone[0] not in self.undone:
            correction_id, signature = evidence.undone
            self.undone[correction_id] = signature
            is_edit = True
        if evidence.erased_key:
            is_edit |= self._erase(evidence.erased_key)
        if evidence.accepted:
            self.accepted.setdefault(*evidence.accepted)
        self.responses_since += evidence.responses
        self.has_long_history |= evidence.has_long_history
        self.edits += is_edit

    def _add(self, correction: StoredCorrection) -> None:
        self.corrections[correction.id] = correction
        self.last_corrected = max(self.last_corrected, correction.made.arrival)
        if correction.voided_id:
            self.voided_ids.add(correction.voided_id)

    def _erase(self, subject_key: int) -> bool:
        """Blanks the corrections that name a subject. Returns whether that ends a merge."""
        naming = [each for each in self.corrections.values() if subject_key in each.subject_keys]
        for correction in naming:
            self.voided_ids.discard(correction.voided_id or "")
            correction.request = b""
            correction.subject_keys = []
            correction.voided_id = None
        return any(each.action == "merge" and each.id not in self.undone for each in naming)
