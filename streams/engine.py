"""The service's measurement inside your own process: no server, and nothing stored."""

import time
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from ..models.bank import Bank
from ..models.compiled import Array
from ..models.dynamics.trajectory import posteriors
from ..state import refit
from ..state.packing import ITEMS
from ..state.scale import Scale
from ..state.subjects import Subjects, names_of
from .alerts import AlertBook
from .events import Alert, Decision, Response, SubjectSummary, Trajectory, parse_response
from .files import read_bank
from .settings import Settings, load_settings
from .step.instrument import Instrument, Step, by_scale
from .step.ledger import FEWEST_PAIRS
from .views import history_of, summary_of, trajectory_of

_encode = msgspec.json.Encoder().encode


class Engine:
    """Keywords are a scale's settings, and hold for every scale.

    >>> engine = Engine(Bank.of(["easy", "fair", "hard"], b=[-1.5, 0.0, 1.0]), max_items=2)
    >>> engine.next("s1").next_item
    'fair'
    >>> engine.respond({"subject": "s1", "item": "fair", "score": 1}).next_item
    'hard'
    >>> engine.respond({"subject": "s1", "item": "hard", "score": 0}).reason
    'length'
    """

    def __init__(
        self,
        bank: Bank | Path | str | None = None,
        *,
        settings: Settings | None = None,
        selects: bool = True,
        **scale_settings: Any,
    ) -> None:
        self.settings = settings or load_settings(defaults=scale_settings)
        self.subjects = Subjects()
        self.instruments: dict[str, Instrument] = {}
        self._bank = read_bank(Path(bank)) if isinstance(bank, str | Path) else bank
        self._book = AlertBook(limit=None)
        self._selects = selects

    @property
    def alerts(self) -> list[Alert]:
        return list(self._book.alerts.values())

    def respond(self, response: Response | Mapping[str, Any]) -> Decision:
        checked = parse_response(_encode(response))
        return self.step(checked.scale, [checked], np.array([time.time()])).decisions()[0]

    def respond_many(self, responses: Iterable[Response | Mapping[str, Any]]) -> list[Decision]:
        """The decisions, in order. If any response is invalid, none is taken."""
        checked = [parse_response(_encode(response)) for response in responses]
        decisions: dict[int, Decision] = {}
        for name, rows, own in by_scale(checked):
            decisions.update(
                zip(rows, self.step(name, own, np.full(len(own), time.time())).decisions(), strict=True)
            )
        return [decisions[row] for row in range(len(checked))]

    def step(self, scale: str, responses: Sequence[Response], arrivals: Array) -> Step:
        """The batch step on one scale's checked responses, with its results left as arrays."""
        instrument = self.instrument(scale)
        step = instrument.step(self.subjects, responses, arrivals)
        if step.findings:
            self._book.record(step.findings, None)
        if instrument.scale.prune(instrument.settings.max_unrepeated_items):
            instrument = self._set_up(scale, instrument.scale)
        if refit.is_due(instrument.scale):
            latest = list(self.subjects.slots[scale].values())[-refit.SAMPLE_SUBJECTS :]
            sample = refit.sample_of(instrument.scale, (self.subjects.rows(slot, ITEMS) for slot in latest))
            refit.adopt(instrument.scale, sample.fit())
            self._set_up(scale, instrument.scale)
        return step

    def finish(self) -> list[Alert]:
        """Ends every open run of repeated items, as the end of a file does. Returns all alerts so far."""
        for slot in np.flatnonzero(self.subjects.records.heads["run"]["pairs"] >= FEWEST_PAIRS).tolist():
            instrument = self.instruments[names_of(self.subjects.fields[slot])[0]]
            self._book.record(instrument.close_run(self.subjects, slot), None)
        return self.alerts

    def next(
        self,
        subject: str,
        scale: str = "default",
        *,
        session: str | None = None,
        candidates: Sequence[str] | None = None,
    ) -> Decision:
        return self.instrument(scale).current_decision(self.subjects, subject, session, candidates)

    def subject(self, subject: str, scale: str = "default") -> SubjectSummary:
        slot = self._slot(scale, subject)
        return summary_of(self.next(subject, scale), self.subjects, slot, self.instrument(scale).scale)

    def trajectory(self, subject: str, scale: str = "default", forecast: Sequence[float] = ()) -> Trajectory:
        slot, state = self._slot(scale, subject), self.instrument(scale).scale
        history, sequence = (
            history_of(self.subjects, slot),
            int(self.subjects.records.heads["sequence"][slot]),
        )
        (posterior,) = posteriors([history], state.fitted["dynamics"][0])
        return trajectory_of(scale, subject, sequence, history.axis, posterior, state, forecast)

    def bank(self, scale: str = "default") -> Bank:
        """The scale's items, with what has been learned of them."""
        return self.instrument(scale).scale.as_bank()[0]

    def load_bank(self, bank: Bank, scale: str = "default") -> None:
        state = self.instrument(scale).scale
        state.load_bank(bank)
        self._set_up(scale, state)

    def instrument(self, scale: str) -> Instrument:
        if scale not in self.instruments:
            state, file = Scale(), self.settings.of_scale(scale).bank
            if (bank := read_bank(file) if self._bank is None and file else self._bank) is not None:
                state.load_bank(bank)
            self._set_up(scale, state)
        return self.instruments[scale]

    def _set_up(self, name: str, scale: Scale) -> Instrument:
        self.instruments[name] = Instrument(name, scale, self.settings, selects=self._selects)
        return self.instruments[name]

    def _slot(self, scale: str, subject: str) -> int:
        slot = self.subjects.slot_of(scale, subject)
        if slot is None or self.subjects.records.heads["sequence"][slot] == 0:
            raise KeyError(f"scale {scale!r} has no subject {subject!r}")
        return slot
