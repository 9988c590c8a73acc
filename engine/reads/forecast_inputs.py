"""Chooses what a subject's forecast starts from, for `Engine` and the service alike."""

import numpy as np

from ogive.models.compiled import Array
from ogive.models.dynamics.forecast import Future
from ogive.models.dynamics.prior import STEP
from ogive.models.dynamics.trajectory import Posterior
from ogive.state.scale.scale import Scale
from ogive.state.subject.packing import RESULTS
from ogive.state.subjects import Subjects

from .forecasts import ABILITIES, future_of, history_behind
from .subjects import history_of

_FEWEST_RESULTS = 30


def forecast_inputs(
    past: Posterior | tuple[Subjects, int], joint_axis: int, scale: Scale, curve: Array
) -> tuple[Future, Array]:
    """A subject's future and its own score curve, from its joint posterior or else its record and slot."""
    if isinstance(past, Posterior):
        return future_of(history_behind(past, joint_axis), scale), curve
    subjects, slot = past
    future = future_of(history_of(subjects, slot, scale), scale)
    return future, _own_curve(curve, future, subjects.rows(slot, RESULTS))


def _own_curve(curve: Array, future: Future, results: Array) -> Array:
    """A model that is run again and again on its own benchmark starts from its latest score there."""
    results = results[results["samples"] > 0]
    if len(results):
        is_same_step = (results["step"] == future.now) | (future.axis != STEP)
        results = results[is_same_step & (results["version"] == results["version"][-1])]
    shift = -future.unshown
    if len(results) >= _FEWEST_RESULTS:
        at_score = np.interp(np.average(results["score"], weights=results["samples"]), curve, ABILITIES)
        shift = float(at_score - future.at(np.array([future.now])).mean[0])
    return np.asarray(np.interp(ABILITIES + shift, ABILITIES, curve))
