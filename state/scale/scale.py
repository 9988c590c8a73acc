"""What a scale's subjects share: its items, skills and parameters, and their stored form."""

from collections.abc import Iterable, Sequence

import msgspec
import numpy as np
from msgspec import Struct

from ogive.models.adaptive.catalog import Shared, SkillSet, pooled_easiness
from ogive.models.bank import MAX_SKILLS
from ogive.models.compiled import Array, kernel
from ogive.models.dynamics.item_change import Reading
from ogive.models.dynamics.prior import DEFAULT_DYNAMICS
from ogive.models.filter import (
    ITEM_PRIOR,
    ONE_OFF_TERMS,
    SCALE_PRIOR,
    SKILL_PRIOR,
    SUPPLIED_LOADING,
    ItemTerms,
    ScaleTerms,
    SkillTerms,
)
from ogive.models.items import ONE_OFF, Item
from ogive.state.format import key_of
from ogive.state.ragged_table import grown

from .fitted import Fitted
from .item_drift import ItemDriftMonitor
from .joint_model import JointEvidence, JointModelState, JudgeName, StoredJointModel
from .log import LogEvidence, ScaleLog
from .parameter_table import ParameterTable, TermEvidence
from .population import PopulationStats

# Beyond these, further items count as one-off prompts, and further skills are passed over.
MAX_LEARNED_ITEMS = 500_000
MAX_SKILL_SETS = 100_000

_ONLY_ROW = np.zeros(1, np.int64)

Skills = str | tuple[str, ...] | None


class ScaleEvidence(Struct, array_like=True):
    """What one batch learned about one scale."""

    scale: TermEvidence
    skills: TermEvidence
    items: TermEvidence
    skills_of_new_items: dict[str, tuple[str, ...]]
    population: bytes
    joint_model: JointEvidence | None = None
    readings: bytes = b""
    false_alarm_rate: float = 0.0  # for the items that those speak of
    cleared: str | None = None  # an item whose alert was accepted
    log: LogEvidence | None = None


# The names under which these fields are stored.
_STORED_NAMES = {"population": "census", "joint_model": "panel", "item_monitor": "vigil"}


class _Snapshot(Struct, rename=_STORED_NAMES):
    merged: dict[int, int]
    bank_digest: str
    fitted: bytes
    population: bytes
    scale_terms: bytes
    skill_names: list[str]
    skill_terms: bytes
    skill_sets: list[tuple[str, ...]]
    item_names: list[str]
    items: bytes
    item_terms: bytes
    joint_model: StoredJointModel
    item_monitor: bytes
    log: ScaleLog = msgspec.field(default_factory=ScaleLog)  # format 1 has none


class Scale:
    def __init__(self) -> None:
        self.fitted = Fitted.zeros(1)
        self.fitted["dynamics"] = DEFAULT_DYNAMICS
        self.population = PopulationStats.zeros(1)
        self.counts = self.population.view(np.int64)  # the same, as one row
        self.merged: dict[int, int] = {}  # for each partition, the last commit whose evidence is in here
        self.log = ScaleLog()
        self.bank_digest = ""  # of the bank file that the settings last named
        self.joint_model, self.item_monitor = JointModelState(), ItemDriftMonitor()
        self.own = ParameterTable(ScaleTerms, SCALE_PRIOR)
        self.own.extend([""])
        self.skills = ParameterTable(SkillTerms, SKILL_PRIOR)
        self.skill_sets: list[tuple[str, ...]] = [()]
        self.skill_set_numbers: dict[Skills, int] = {None: 0, (): 0}
        self._skill_rows = SkillSet.zeros(1)
        self.kept_items = 0  # that `prune` last found listed or repeated
        self._start_items()

    def _start_items(self) -> None:
        self.items = ParameterTable(ItemTerms, ITEM_PRIOR)
        self.fixed = Item.zeros(1)
        self.items.extend([""], [0])
        self.items.terms[ONE_OFF] = ONE_OFF_TERMS
        self.items.rows[None] = ONE_OFF
        del self.items.names_by_key[0]

    @property
    def shared(self) -> Shared:
        skills = self.skills
        return Shared(
            self.own.terms, self.fixed, self.items.terms, skills.keys, skills.terms, self._skill_rows
        )

    @property
    def responses(self) -> int:
        return int(self.own.terms["responses"][0])

    @property
    def bank_version(self) -> int:
        return int(self.fitted["bank_version"][0])

    @property
    def local_loading(self) -> float:
        """The weight of a subject's local terms on this scale's typical item."""
        return SUPPLIED_LOADING if self.fixed["supplied"].any() else 1.0

    def skill_set(self, skills: Skills) -> int:
        """The number of a set of skills, which is made if it is new."""
        if (known := self.skill_set_numbers.get(skills)) is not None:
            return known
        if len(self.skill_set_numbers) >= MAX_SKILL_SETS:
            return 0
        names = (skills,) if isinstance(skills, str) else tuple(dict.fromkeys(skills or ()))
        if names not in self.skill_set_numbers:
            self.skills.extend([name for name in names if name not in self.skills.rows])
            number = self.skill_set_numbers[names] = len(self.skill_sets)
            self.skill_sets.append(names)
            self._skill_rows = grown(self._skill_rows, number + 1)
            rows = [self.skills.rows[name] for name in names]
            self._skill_rows[number] = len(rows), rows + [0] * (MAX_SKILLS - len(rows))
            if len(names) == 1:
                self.skill_set_numbers[names[0]] = number
        return self.skill_set_numbers.setdefault(skills, self.skill_set_numbers[names])

    def skills_in(self, skill_sets: Iterable[int]) -> Array:
        rows = self.skills.rows
        return np.array(
            list({rows[name] for number in skill_sets for name in self.skill_sets[number]}), np.int64
        )

    def items_with(self, skill: str) -> list[str]:
        has_skill = np.array([skill in names for names in self.skill_sets])
        rows = np.flatnonzero(has_skill[self.fixed["skill_set"][: len(self.items)]])
        return [self.items.names[row] for row in rows.tolist()]

    def item_of_result(self, key: int) -> tuple[str | None, JudgeName | None]:
        """A rerun's result is kept under its item's key XOR its judge's, which is 0 for no judge."""
        for judge_key, judge in self.joint_model.judges.names_by_key.items():
            if item := self.items.names_by_key.get(key ^ judge_key):
                return item, JudgeName.parse(judge) if judge else None
        return None, None

    def learn_items(self, skills_by_name: dict[str, Skills]) -> None:
        """Starts learning these new items, as far as there is room."""
        names = list(skills_by_name)[: max(MAX_LEARNED_ITEMS - len(self.items), 0)]
        self.add_items(names, [skills_by_name[name] for name in names])

    def add_items(self, names: Sequence[str], skills: Sequence[Skills]) -> None:
        new = slice(len(self.items), len(self.items) + len(names))
        self.items.extend(names)
        self.fixed = grown(self.fixed, new.stop)
        added = self.fixed[new]
        added["key"], added["skill_set"] = self.items.keys[new], list(map(self.skill_set, skills)) or 0
        added["guess"] = added["slip"] = np.nan

    def prune(self, limit: int) -> bool:
        """Past `limit` learned items that were never answered twice, forgets the older half of them."""
        if len(self.items) - self.kept_items <= limit:
            return False
        fixed, terms = self.fixed[: len(self.items)], self.items.terms[: len(self.items)]
        unrepeated = np.flatnonzero((terms["responses"] <= 1) & ~fixed["listed"] & (fixed["key"] != 0))
        self.kept_items = len(fixed) - len(unrepeated)
        if len(unrepeated) <= limit:
            return False
        kept = np.delete(np.arange(len(fixed)), unrepeated[: len(unrepeated) - limit // 2])
        names = [self.items.names[row] for row in kept[ONE_OFF + 1 :].tolist()]
        self._start_items()
        self.items.extend(names, fixed["key"][kept[ONE_OFF + 1 :]].tolist())
        self.fixed, self.items.terms[: len(kept)] = fixed[kept], terms[kept]
        return True

    def pooled_easiness(self, rows: Array) -> Array:
        """What the intercept and their skills add to these items, in units of ability."""
        easiness = np.empty(len(rows))
        _all_pooled_easiness(self.shared, rows, easiness)
        return easiness

    def absorb(self, evidence: ScaleEvidence) -> None:
        known, skills = self.items.rows, evidence.skills_of_new_items
        if new := {name: skills.get(name) for name in evidence.items.names if name not in known}:
            self.learn_items(dict(new))
        for name in evidence.skills.names:
            if name not in self.skills.rows:
                self.skill_set(name)
        self.own.absorb(evidence.scale)
        self.skills.absorb(evidence.skills)
        self.items.absorb(evidence.items)
        self.counts += np.frombuffer(evidence.population, np.int32)
        if evidence.joint_model:
            self.joint_model.absorb(evidence.joint_model)
        if evidence.readings:
            readings = np.frombuffer(bytearray(evidence.readings), Reading.dtype)
            self.item_monitor.add_readings(self, readings, evidence.false_alarm_rate)
        if evidence.log:
            self.log.absorb(evidence.log)
        if evidence.cleared:
            self.item_monitor.clear(self, key_of(evidence.cleared))

    def to_bytes(self) -> bytes:
        items, skills = len(self.items), len(self.skills)
        snapshot = _Snapshot(
            merged=self.merged,
            bank_digest=self.bank_digest,
            fitted=self.fitted.tobytes(),
            population=self.population.tobytes(),
            scale_terms=self.own.terms.tobytes(),
            skill_names=self.skills.names,
            skill_terms=self.skills.terms[:skills].tobytes(),
            skill_sets=self.skill_sets,
            item_names=self.items.names,
            items=self.fixed[:items].tobytes(),
            item_terms=self.items.terms[:items].tobytes(),
            joint_model=self.joint_model.stored(),
            item_monitor=self.item_monitor.to_bytes(),
            log=self.log,
        )
        return msgspec.msgpack.encode(snapshot)

    @classmethod
    def from_bytes(cls, data: bytes | None) -> "Scale":
        scale = cls()
        if data is None:
            return scale
        snapshot = msgspec.msgpack.decode(data, type=_Snapshot)
        scale.merged, scale.bank_digest = snapshot.merged, snapshot.bank_digest
        scale.joint_model, scale.item_monitor = (
            JointModelState.restored(snapshot.joint_model),
            ItemDriftMonitor(snapshot.item_monitor),
        )
        scale.log = snapshot.log
        scale.skills.extend(snapshot.skill_names)
        for skills in snapshot.skill_sets:
            scale.skill_set(skills)
        keys = np.frombuffer(snapshot.items, Item.dtype)["key"]
        scale.items.extend(snapshot.item_names[ONE_OFF + 1 :], keys[ONE_OFF + 1 :].tolist())
        scale.fixed = grown(scale.fixed, len(keys))
        for array, stored in (
            (scale.fitted, snapshot.fitted),
            (scale.population, snapshot.population),
            (scale.own.terms, snapshot.scale_terms),
            (scale.skills.terms, snapshot.skill_terms),
            (scale.items.terms, snapshot.item_terms),
            (scale.fixed, snapshot.items),
        ):
            array.view(np.uint8)[: len(stored)] = np.frombuffer(stored, np.uint8)
        return scale


class Baseline:
    """The terms that a batch is about to change, so that what it learns can be told apart afterwards."""

    def __init__(self, scale: Scale, item_rows: Array, skill_rows: Array) -> None:
        self._scale = scale
        parts = (scale.own, _ONLY_ROW), (scale.skills, skill_rows), (scale.items, item_rows)
        self._parts = [(table, rows, table.numbers.take(rows, axis=0)) for table, rows in parts]
        self._counts = scale.counts.copy()
        self._unanswered = item_rows[scale.items.numbers[item_rows, -1] == 0]

    @classmethod
    def of_population(cls, scale: Scale) -> "Baseline":
        return cls(scale, np.zeros(0, np.int64), np.zeros(0, np.int64))

    def evidence(self) -> ScaleEvidence:
        scale, new = self._scale, self._unanswered
        skill_sets = zip(new.tolist(), scale.fixed["skill_set"][new].tolist(), strict=True)
        own, skills, items = (table.evidence_since(rows, before) for table, rows, before in self._parts)
        return ScaleEvidence(
            own,
            skills,
            items,
            {scale.items.names[row]: scale.skill_sets[number] for row, number in skill_sets if number},
            (scale.counts - self._counts).astype(np.int32).tobytes(),
        )


@kernel
def _all_pooled_easiness(shared: Shared, rows: Array, easiness: Array) -> None:
    for place, row in enumerate(rows):
        easiness[place] = pooled_easiness(shared, row)
