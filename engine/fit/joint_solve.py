"""When a scale's joint posterior is solved, and with what known of its parties."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ogive.models.compiled import Array
from ogive.models.coupled.verdicts import Party
from ogive.schema.settings import ScaleSettings
from ogive.state.format import key_of
from ogive.state.scale.joint_model import NOBODY, JointModelState, JudgeName
from ogive.state.scale.scale import Scale

_FEWEST_BETWEEN_SOLVES = 128


def responses_between_solves(joint_model: JointModelState) -> int:
    """For a replay, which goes by count. More parties cost more to solve, and each gets fewer responses."""
    parties = sum(map(len, joint_model.tables.values()))
    return max(_FEWEST_BETWEEN_SOLVES, int(joint_model.solved_at * min(0.04 + parties / 500, 0.5)))


def judges_of(joint_model: JointModelState) -> dict[int, JudgeName]:
    """By key, in the order that they first graded."""
    return {
        key: JudgeName.parse(name) for key, name in joint_model.judges.names_by_key.items() if key != NOBODY
    }


def solver_for(joint_model: JointModelState, settings: ScaleSettings) -> Callable[[], list[Party]]:
    """Copies what the solve needs, so that it may run in another thread while responses go on."""
    judges, latest, predecessors = judges_of(joint_model), dict[tuple[str, bool], int](), {}
    for key, name in judges.items():
        if (earlier := latest.get((name.judge, name.on_pairs))) is not None:
            predecessors[key] = earlier
        latest[name.judge, name.on_pairs] = key
    named = {
        key
        for key, name in judges.items()
        if (name.judge, name.on_pairs) == (settings.reference_judge, False)
    }
    terms = joint_model.judges.terms[NOBODY + 1 : len(joint_model.judges)]
    cast = {
        "references": named - predecessors.keys(),
        "founders": set(joint_model.judges.keys[NOBODY + 1 : joint_model.founders].tolist())
        - predecessors.keys(),
        "anchors": set(map(key_of, settings.anchors)),
        "pair_judges": {key for key, name in judges.items() if name.on_pairs},
        "predecessors": predecessors,
        "slopes": dict(
            zip(judges, np.c_[terms["slope"]["mean"], terms["pivot"]["mean"]].tolist(), strict=True)
        ),
    }
    joint_model.solved_at = joint_model.responses
    return partial(_solve, joint_model.cells(), cast, settings.false_alarm_rate)


def adopt(scale: Scale, parties: list[Party]) -> None:
    """Where no bank fixes the unit of the scale, its first judges do."""
    joint_model = scale.joint_model
    joint_model.adopt(parties)
    founders = joint_model.judges.terms[NOBODY + 1 : joint_model.founders]
    if founders["responses"].any() and not scale.fixed["supplied"].any():
        founders["slope"]["mean"] /= np.average(founders["slope"]["mean"], weights=founders["responses"])


def _solve(cells: Array, cast: dict[str, Any], false_alarm_rate: float) -> list[Party]:
    from ogive.models.coupled.design import (
        Cast,  # SciPy takes a while to import, and most scales never need it
    )
    from ogive.models.coupled.solution import solve

    return solve(cells, Cast(**cast), false_alarm_rate) if len(cells) else []
