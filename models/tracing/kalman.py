"""Runs the filter of `models.state_space` over a log, for the random walk, linear growth and the GP."""

from ogive.models.compiled import Array, kernel
from ogive.models.likelihood import Tilt
from ogive.models.state_space import KalmanState, Process, ability_of, advance, condition, reset

from .log import TracingLog, TracingRows
from .rasch import Easiness, FilterStep, Rasch, observe, record_step, sum_easiness


def prior_states(model: Rasch, process: Process, log: TracingLog) -> Array:
    """A `KalmanState` for each subject."""
    states = KalmanState.zeros(log.subject_count)
    _reset_all(states, _as_floats(process), float(model.level_variance))
    return states


def run_filter(model: Rasch, process: Process, log: TracingLog, states: Array | None = None) -> Array:
    """A `FilterStep` for each response. Given `states` go from the subjects' priors to their posteriors."""
    if states is None:
        states = prior_states(model, process, log)
    steps = FilterStep.zeros(len(log))
    _filter_rows(log.rows, _as_floats(process), model.prior_easiness(log), states, steps)
    return steps


def _as_floats(process: Process) -> Process:
    """A whole number among the fields would make Numba compile the kernel again."""
    return Process._make(map(float, process))


@kernel
def _reset_all(states: Array, process: Process, level_variance: float) -> None:
    for subject in range(len(states)):
        reset(states[subject], process, level_variance)


@kernel
def _filter_rows(
    rows: TracingRows, process: Process, easiness: Easiness, states: Array, steps: Array
) -> None:
    for row in range(len(steps)):
        state = states[rows.subject[row]]
        advance(state, process, rows.gap[row])
        ability = ability_of(state)
        item_easiness = sum_easiness(easiness, rows, row, Tilt(0.0, 0.0, 0.0))
        expected, by = observe(ability, item_easiness, rows.score[row])
        record_step(steps[row], expected, ability, by)
        condition(state, by)
        sum_easiness(easiness, rows, row, by)
