"""Loads, or on the first run compiles, every kernel that a response needs."""

import numpy as np

from ..state.packing import ALL_LISTS, StoredSubject
from ..state.scale import Scale
from ..state.subjects import Subjects
from .events import Response
from .settings import Settings
from .step.instrument import Instrument
from .views import summary_of


def warm_up(*, with_storage: bool = True) -> None:
    subjects, instrument = Subjects(), Instrument("default", Scale(), Settings.model_construct())
    response = Response("subject", 1, item="item", id="id", skill="skill")
    step = instrument.step(subjects, [response], np.zeros(1), with_evidence=with_storage)
    if step.evidence:
        Scale().absorb(step.evidence)
        summary_of(step.decisions()[0], subjects, 0, instrument.scale)
        for field, value in subjects.take_changes([0]).heads.items():
            Subjects().restore([StoredSubject.of(field, value, ALL_LISTS, None)], {})
