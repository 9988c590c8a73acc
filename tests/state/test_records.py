"""Subjects and scales through their stored form."""

import zlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numba import njit

from ogive.engine.history.recording import Clock, record
from ogive.engine.scale_processor import ScaleProcessor
from ogive.models.coupled.cells import Cell
from ogive.models.coupled.terms import ContenderTerms, JudgeTerms, TutorTerms
from ogive.models.coupled.verdicts import JointPoint
from ogive.models.dynamics.item_change import CommonEffects, ItemDetector, Reading
from ogive.models.dynamics.prior import DAY
from ogive.models.dynamics.trajectory import SmoothedPoint
from ogive.models.filter import ItemTerms, ScaleTerms, SkillTerms
from ogive.models.items import Item
from ogive.schema.settings import Settings
from ogive.state.format import FORMAT_VERSION, key_of
from ogive.state.ragged_table import PAGE_ROWS, drop_older_half
from ogive.state.scale.banking import as_bank, load_bank
from ogive.state.scale.fitted import Fitted
from ogive.state.scale.population import PopulationStats, mean_ability
from ogive.state.scale.scale import Scale
from ogive.state.subject.head import Head
from ogive.state.subject.packing import ALL_LISTS, ITEMS, ROW_TYPES, StoredSubject, page_field
from ogive.state.subjects import Subjects, subject_field
from ogive.streams import Response
from tests.sittings import bank_of, random_log


class Worker:
    """Commits every batch to two dictionaries. A forgetful one then keeps nothing in memory."""

    def __init__(self, bank=None, *, is_forgetful=False):
        scale = Scale()
        if bank:
            load_bank(scale, bank)
        self.processor = ScaleProcessor("default", scale, Settings.model_construct())
        self.subjects, self.heads, self.pages, self.is_forgetful = Subjects(), {}, {}, is_forgetful
        self.history, self.clock = {}, Clock()

    def take(self, responses):
        recorded = record(self.subjects, "default", responses, np.zeros(len(responses)), self.clock)
        arrivals = np.full(len(responses), np.nan)
        step = self.processor.step(self.subjects, responses, arrivals, repeats=recorded.repeats)
        self.commit()
        return step.decisions()

    def commit(self):
        self.changes = self.subjects.drain_changes(range(len(self.subjects.fields)))
        for field in self.changes.dropped_pages:
            del self.pages[field]
        self.heads |= self.changes.heads
        self.pages |= self.changes.pages
        self.history |= self.changes.history
        stored = [StoredSubject.of(field, value, ALL_LISTS, None) for field, value in self.heads.items()]
        assert self.pages.keys() == {page for subject in stored for page in subject.page_fields}
        if self.is_forgetful:
            self.subjects = Subjects()
            self.subjects.fill_histories(self.subjects.restore(stored, self.pages), self.history)


def varied_log(seed, count):
    random = np.random.default_rng(seed)

    def sometimes(value, chance=0.7):
        return value if random.random() < chance else None

    return [
        Response(
            subject := "ab"[random.integers(2)],
            int(random.random() < (0.85 if row < count / 2 else 0.2)),
            sometimes(str(random.integers(80)), 0.9),
            id=sometimes(str(random.integers(1000))),
            time=sometimes(DAY * (row + int(random.integers(-3, 3)))),
            skill=sometimes(tuple(f"k{k}" for k in random.integers(25, size=2))),
            error=sometimes("timeout", 0.05),
            version=f"v{row // 40}" if subject == "a" else None,
            candidates=sometimes(("1", "2", "3"), 0.1),
        )
        for row in range(count)
    ]


@settings(max_examples=8)
@given(seed=st.integers(0, 1000), batch=st.sampled_from([1, 1, 7, 40]), has_bank=st.booleans())
def test_storing_and_restoring_at_every_step_changes_nothing(seed, batch, has_bank):
    bank, log = bank_of(80) if has_bank else None, varied_log(seed, 240)
    keeping, forgetful = Worker(bank), Worker(bank, is_forgetful=True)
    for start in range(0, len(log), batch):
        assert forgetful.take(log[start : start + batch]) == keeping.take(log[start : start + batch])
    assert len(keeping.pages) >= 10
    for slot in range(2):
        for number in ALL_LISTS:
            rows = keeping.subjects.rows(slot, number)
            assert forgetful.subjects.rows(slot, number).tobytes() == rows.tobytes()


def answers(numbers):
    return [Response("s", number % 2, str(number), id=str(number)) for number in numbers]


@njit
def halve(ragged_table, slot):
    drop_older_half(ragged_table, slot)


def test_a_halved_list_keeps_its_newer_rows_in_memory_and_in_the_store():
    workers = Worker(bank_of(100)), Worker(bank_of(100), is_forgetful=True)
    for worker in workers:
        worker.take(answers(range(64)))
        halve(worker.subjects.records.items, 0)
        worker.commit()
        assert worker.subjects.rows(0, ITEMS)["key"].tolist() == [key_of(str(n)) for n in range(32, 64)]
    kept, restored = ([each.estimates for each in worker.take(answers(range(64, 99)))] for worker in workers)
    assert kept == restored


def test_a_commit_writes_no_more_after_a_long_history():
    worker = Worker(bank_of(5020))
    worker.take(answers(range(4990)))
    for number in range(4990, 5020):
        worker.take(answers([number]))
        heads, pages, _, history = worker.changes
        assert sum(map(len, [*heads.values(), *pages.values(), *history.values()])) < 6000


def test_a_scale_survives_its_stored_form():
    worker, log = Worker(bank_of(40, skills=3, guess=0.1)), varied_log(0, 300)
    worker.take(log)
    stored = worker.processor.scale.to_bytes()
    restored = Scale.from_bytes(stored)
    assert restored.to_bytes() == stored
    decisions = [
        ScaleProcessor("default", scale, Settings.model_construct())
        .step(Subjects(), log, np.zeros(300))
        .decisions()
        for scale in (worker.processor.scale, restored)
    ]
    assert decisions[0] == decisions[1]


def test_two_workers_evidence_merges_to_about_what_one_learns():
    theta = np.random.default_rng(1).normal(size=800)
    log, alone, merged = random_log(bank_of(50, skills=4), theta, 25), Worker(), Scale()
    alone.take(log)
    held = Subjects(), Subjects()
    for start in range(0, len(log), 500):
        snapshot = merged.to_bytes()
        for subjects, own in zip(held, (log[start:][:250], log[start + 250 :][:250]), strict=True):
            processor = ScaleProcessor("default", Scale.from_bytes(snapshot), Settings.model_construct())
            merged.absorb(processor.step(subjects, own, np.zeros(250), with_evidence=True).evidence)

    (one, its_columns), (two, their_columns) = as_bank(alone.processor.scale), as_bank(merged)
    rows = [two.items.index(item) for item in one.items]
    assert their_columns["responses"][rows].tolist() == its_columns["responses"].tolist()
    assert [two.skills[row] for row in rows] == one.skills
    assert np.abs((two.b[rows] - one.b) / its_columns["b_se"]).mean() < 0.5
    assert np.abs((two.a[rows] - one.a) / its_columns["a_se"]).mean() < 0.5
    assert their_columns["b_se"][rows] == pytest.approx(its_columns["b_se"], rel=0.2)
    assert merged.population["subjects"].sum() == merged.population["tests"] == 800
    assert mean_ability(merged.population["subjects"][0]) == pytest.approx(theta.mean(), abs=0.15)


STORED = Head, *ROW_TYPES, SmoothedPoint, Item, ItemTerms, SkillTerms, ScaleTerms, Fitted, PopulationStats
STORED += Cell, JudgeTerms, TutorTerms, ContenderTerms, JointPoint, Reading, CommonEffects, ItemDetector
# The same in formats 1 and 2.
LAYOUTS = {
    "Head": 3732693059,
    "OwnItem": 2122917031,
    "OwnSkill": 2157159086,
    "SeenId": 3122421249,
    "Site": 1960404267,
    "ChangeDetector": 396128268,
    "Version": 965631490,
    "Result": 418815146,
    "Output": 88145533,
    "StoredForecast": 2645577511,
    "SmoothedPoint": 3449078602,
    "Item": 4285836981,
    "ItemTerms": 3929962171,
    "SkillTerms": 3929962171,
    "ScaleTerms": 500526572,
    "Fitted": 2821891530,
    "PopulationStats": 3718325932,
    "Cell": 632150914,
    "JudgeTerms": 3047610042,
    "TutorTerms": 562583783,
    "ContenderTerms": 3025658063,
    "JointPoint": 3314151641,
    "Reading": 886018616,
    "CommonEffects": 1351806259,
    "ItemDetector": 3597907800,
}


def places_and_types(dtype):
    """The names of fields are not stored, so they may change."""
    if dtype.names:
        return [(dtype.fields[name][1], places_and_types(dtype[name])) for name in dtype.names]
    return (places_and_types(dtype.base), dtype.shape) if dtype.shape else dtype.str


def test_what_is_stored_changes_only_with_the_format_version():
    """Stores of an earlier layout would be misread. A change needs a new FORMAT_VERSION and a migration."""
    found = {record.__name__: zlib.crc32(repr(places_and_types(record.dtype)).encode()) for record in STORED}
    assert (FORMAT_VERSION, list(found.items())) == (2, list(LAYOUTS.items()))
    assert (key_of("007"), key_of("é")) == (21424769650173633, 8919947510432695897)
    assert (page_field(subject_field("a", "b"), 2, 10), PAGE_ROWS) == (b"a\xffb\xff2.10", 16)
