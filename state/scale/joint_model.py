"""A scale's judges, tutors and contenders: their live terms, their cells, and the last joint solution."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from msgspec import Struct

from ogive.models.compiled import Array
from ogive.models.coupled.cells import Cell, compact
from ogive.models.coupled.lessons import Progress, persistence, revise_lessons
from ogive.models.coupled.terms import (
    CONTENDER_PRIOR,
    JUDGE_PRIOR,
    TUTOR_PRIOR,
    ContenderTerms,
    JudgeTerms,
    TutorTerms,
)
from ogive.models.coupled.verdicts import JUDGE, SUBJECT, TUTOR, Party
from ogive.state.format import key_of

from .parameter_table import ParameterTable, TermEvidence

NOBODY = 0  # the row of each table that stands for an absent party
MAX_JUDGES = 2000
MAX_TUTORS = 200
# Subjects that the joint solve follows by name, without pairs and with them. The others are pooled.
MAX_GRADED_CONTENDERS = 200
MAX_CONTENDERS = 1000
_MAX_SAMPLES = 256
_PRIOR_AGREEMENT = 0.4
_FOUNDING_RESPONSES = 200
OTHERS = "(others)"  # the one judge, or the one tutor, that stands for all past the limit


class JudgeName(NamedTuple):
    """Each version of a judge is a party of its own, and so is its work on pairs."""

    judge: str
    version: str
    on_pairs: bool

    def __str__(self) -> str:
        return f"{self.on_pairs:d}{len(self.judge)}:{self.judge}{self.version}"

    @classmethod
    def parse(cls, text: str) -> "JudgeName":
        length, _, names = text[1:].partition(":")
        return cls(names[: int(length)], names[int(length) :], text[0] == "1")


class GradedOutput(Struct, array_like=True):
    """A graded output that could be graded again."""

    position: float
    subject: str
    output: str


class JointEvidence(Struct, array_like=True):
    axis: int = 0
    tables: list[TermEvidence] = []
    readings: bytes = b""
    samples: list[GradedOutput] = []
    erased: list[str] = []


class StoredJointModel(Struct, rename={"tables": "rosters"}):
    axis: int
    latest: float
    finest: int | None
    responses: int
    solved_at: int
    founders: int
    agreement: float
    tables: list[tuple[list[str], bytes]]
    cells: bytes
    samples: list[GradedOutput]
    parties: list[Party]


@dataclass
class Streak:
    """The latest responses that one worker saw, as long as they are all on one item. It is not stored."""

    item: int = 0
    weights: defaultdict[int, float] = field(default_factory=lambda: defaultdict(float))  # by contender


class JointModelState:
    def __init__(self) -> None:
        self.axis = 0
        self.latest = -np.inf
        self.responses = 0
        self.solved_at = 0
        self.agreement = _PRIOR_AGREEMENT  # the correlation between the errors of two grades of one output
        self.founders = 0  # the judges in rows below this one set the scale's zero and unit
        self.streak = Streak()
        self.samples: list[GradedOutput] = []
        self.parties: list[Party] = []
        self.contenders = ParameterTable(ContenderTerms, CONTENDER_PRIOR)
        self.judges = ParameterTable(JudgeTerms, JUDGE_PRIOR)
        self.tutors = ParameterTable(TutorTerms, TUTOR_PRIOR)
        for table in self.tables.values():
            table.extend([""], [0])
        self._progress: dict[int, Progress] = {}  # of each tutor at the last solve; not stored
        self._cells: list[bytes] = []
        self._finest: int | None = None

    @property
    def tables(self) -> dict[int, ParameterTable]:
        return {SUBJECT: self.contenders, JUDGE: self.judges, TUTOR: self.tutors}

    @property
    def is_joint(self) -> bool:
        """Whether subjects are measured through judges or opponents. Then only the joint solve alerts."""
        return len(self.judges.names) > 1 or len(self.contenders.names) > 1

    @property
    def is_used(self) -> bool:
        return self.is_joint or len(self.tutors.names) > 1

    def add(self, readings: Array, samples: list[GradedOutput]) -> None:
        if self.responses < _FOUNDING_RESPONSES:
            self.founders = len(self.judges)
        if len(readings):
            self._cells.append(readings.tobytes())
            self.responses += len(readings)
            self.latest = max(self.latest, float(readings["start"].max()))
        self.samples += samples
        if len(self.samples) > _MAX_SAMPLES:
            # Keeping the lowest hashes keeps old and new outputs alike.
            self.samples.sort(key=lambda sample: key_of(sample.subject + sample.output))
            del self.samples[_MAX_SAMPLES * 3 // 4 :]

    def cells(self) -> Array:
        """All evidence so far, summed."""
        cells = np.frombuffer(b"".join(self._cells), Cell.dtype)
        if len(self._cells) > 1 or (len(cells) and self._finest is None):
            cells, self._finest = compact(cells, self.latest, self._finest)
            self._cells = [cells.tobytes()]
        return cells

    def absorb(self, evidence: JointEvidence) -> None:
        self.axis = max(self.axis, evidence.axis)
        for table, gains in zip(self.tables.values(), evidence.tables, strict=False):
            table.extend([name for name in gains.names if name not in table.rows])
            table.absorb(gains)
        self.add(np.frombuffer(evidence.readings, Cell.dtype), evidence.samples)
        for subject in evidence.erased:
            self.erase(subject)

    def erase(self, subject: str) -> None:
        self.samples = [sample for sample in self.samples if sample.subject != subject]
        if subject in self.contenders.rows:
            key = key_of(subject)
            cells = self.cells()
            old = self.contenders
            self._cells = [cells[(cells["subject"] != key) & (cells["opponent"] != key)].tobytes()]
            self.parties = [party for party in self.parties if (party.role, party.key) != (SUBJECT, key)]
            kept = [row for row, name in enumerate(old.names) if name != subject]
            self.contenders = ParameterTable(ContenderTerms, CONTENDER_PRIOR)
            self.contenders.extend([old.names[row] for row in kept], old.keys[kept].tolist())
            self.contenders.terms[: len(kept)] = old.terms[kept]

    def adopt(self, parties: list[Party]) -> None:
        """Sets the live terms to the end of the joint posterior."""
        before = {party.key: party.trajectory for party in self.parties if party.role == TUTOR}
        self.parties = []
        for party in parties:
            table = self.tables[party.role]
            if (name := table.names_by_key.get(party.key)) is not None:  # unless erased meanwhile
                last = party.trajectory[-1]
                table.numbers[table.rows[name], :2] = last["mean"], max(last["sd"] ** 2, 1e-6)
                self.parties.append(party)
                if party.role == TUTOR:
                    self._revise(table.terms[table.rows[name]], party, before.get(party.key))
        if known := [party.agreement for party in parties if party.agreement == party.agreement]:
            self.agreement = float(np.clip(np.mean(known), 0.05, 0.9))

    def _revise(self, tutor: Any, party: Party, before: Array | None) -> None:
        now = Progress.of(tutor)
        if before is not None:
            staying = persistence(self._progress.get(party.key, now), now)
            revise_lessons(tutor, before, party.trajectory, staying)
        self._progress[party.key] = now

    def stored(self) -> StoredJointModel:
        tables = [(table.names, table.terms[: len(table)].tobytes()) for table in self.tables.values()]
        cells = self.cells().tobytes()  # this may change `_finest`
        return StoredJointModel(
            axis=self.axis,
            latest=self.latest,
            finest=self._finest,
            responses=self.responses,
            solved_at=self.solved_at,
            founders=self.founders,
            agreement=self.agreement,
            tables=tables,
            cells=cells,
            samples=self.samples,
            parties=self.parties,
        )

    @classmethod
    def restored(cls, stored: StoredJointModel) -> "JointModelState":
        joint_model = cls()
        joint_model.axis = stored.axis
        joint_model.latest = stored.latest
        joint_model._finest = stored.finest
        joint_model._cells = [stored.cells]
        joint_model.responses = stored.responses
        joint_model.solved_at = stored.solved_at
        joint_model.agreement = stored.agreement
        joint_model.founders = stored.founders
        joint_model.samples = stored.samples
        joint_model.parties = stored.parties
        for table, (names, terms) in zip(joint_model.tables.values(), stored.tables, strict=True):
            table.extend(names[NOBODY + 1 :])
            table.terms.view(np.uint8)[: len(terms)] = np.frombuffer(terms, np.uint8)
        return joint_model
