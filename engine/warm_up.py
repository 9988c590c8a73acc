"""Loads, or on the first run compiles, every kernel that a response needs."""

import numpy as np

from ogive.models.dynamics.item_change import Reading
from ogive.schema.events import Response
from ogive.schema.settings import Settings
from ogive.state.history.id_index import find_all
from ogive.state.scale.scale import Scale
from ogive.state.subject.packing import ALL_LISTS, StoredSubject
from ogive.state.subjects import Subjects

from .history.recording import Clock, record
from .reads.forecasts import forecast_of, future_of, score_curve
from .reads.subjects import history_of, summary_of
from .scale_processor import ScaleProcessor


def warm_up(*, with_storage: bool = True) -> None:
    subjects, processor = Subjects(), ScaleProcessor("default", Scale(), Settings.model_construct())
    response = Response("subject", 1, item="item", id="id", skill="skill")
    record(subjects, "default", [response], np.zeros(1), Clock())
    step = processor.step(subjects, [response], np.zeros(1), with_evidence=with_storage)
    if step.evidence:
        Scale().absorb(step.evidence)
        _warm_background(subjects, processor.scale)
        summary_of(step.decisions()[0], subjects, 0, processor.scale)
        find_all(subjects.records.ids, np.zeros(1, np.int64), np.zeros(1, np.int64), np.zeros(1, bool))
        subjects.edit(0, ALL_LISTS[0])
        for field, value in subjects.drain_changes([0]).heads.items():
            Subjects().restore([StoredSubject.of(field, value, ALL_LISTS, None)], {})


def _warm_background(subjects: Subjects, scale: Scale) -> None:
    """These would otherwise compile on the service's event loop."""
    scale.item_monitor.add_readings(scale, Reading.zeros(1), 0.05)
    Scale.from_bytes(scale.to_bytes())
    forecast_of("", "", future_of(history_of(subjects, 0, scale), scale), score_curve(scale), (), goal=0.0)
