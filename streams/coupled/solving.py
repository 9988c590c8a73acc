"""When a scale's joint posterior is solved, and with what known of its parties."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ...models.compiled import Array
from ...models.coupled.verdicts import Party
from ...state.format import key_of
from ...state.panel import NOBODY, JudgeName, Panel
from ...state.scale import Scale
from ..settings import ScaleSettings

_FEWEST_BETWEEN_SOLVES = 128


def responses_between_solves(panel: Panel) -> int:
    """For a replay, which goes by count. More parties cost more to solve, and each gets fewer responses."""
    parties = sum(map(len, panel.rosters.values()))
    return max(_FEWEST_BETWEEN_SOLVES, int(panel.solved_at * min(0.04 + parties / 500, 0.5)))


def judges_of(panel: Panel) -> dict[int, JudgeName]:
    """By key, in the order that they first graded."""
    return {key: JudgeName.parse(name) for key, name in panel.judges.names_by_key.items() if key != NOBODY}


def solver_for(panel: Panel, settings: ScaleSettings) -> Callable[[], list[Party]]:
    """Takes what the solve needs, so that it may run in another thread while the panel moves on."""
    judges, latest, predecessors = judges_of(panel), dict[tuple[str, bool], int](), {}
    for key, name in judges.items():
        if (earlier := latest.get((name.judge, name.on_pairs))) is not None:
            predecessors[key] = earlier
        latest[name.judge, name.on_pairs] = key
    is_reference = {
        key for key, name in judges.items() if name.judge == settings.reference_judge and not name.on_pairs
    }
    known = is_reference - predecessors.keys(), set(map(key_of, settings.anchors))
    panel.solved_at = panel.responses
    pairs = {key for key, name in judges.items() if name.on_pairs}
    return partial(_solve, panel.cells(), (*known, pairs, predecessors), settings.false_alarm_rate)


def adopt(scale: Scale, parties: list[Party]) -> None:
    """Where no bank fixes the unit of the scale, the typical judge does."""
    panel = scale.panel
    panel.adopt(parties)
    judges = panel.judges.terms[NOBODY + 1 : len(panel.judges)]
    if judges["responses"].any() and not scale.fixed["supplied"].any():
        judges["slope"]["mean"] /= np.average(judges["slope"]["mean"], weights=judges["responses"])


def _solve(cells: Array, cast: tuple[Any, ...], false_alarm_rate: float) -> list[Party]:
    from ...models.coupled.design import Cast  # SciPy takes a while to import, and most scales never need it
    from ...models.coupled.solution import solve

    return solve(cells, Cast(*cast), false_alarm_rate) if len(cells) else []
