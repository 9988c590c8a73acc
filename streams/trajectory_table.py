"""Every party's trajectory in one table."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import polars as pl

from ..models.compiled import Array
from ..models.coupled.verdicts import SUBJECT, Party
from ..models.dynamics.prior import AXES
from ..models.dynamics.trajectory import posteriors_in_a_row
from ..state.format import key_of
from ..state.panel import Panel
from .coupled.verdicts import who_is
from .engine import Engine
from .views import history_of

_SUBJECTS_AT_ONCE = 5000
_MEASURES = {"subject": "ability", "judge": "severity", "tutor": "help"}
_LABELS = ("scale", "role", "name", "measure", "version", "axis")


class _Part(NamedTuple):
    parties: list[tuple[str | int | None, ...]]  # the labels, and the count of responses
    lengths: Array
    points: Array  # end to end


def trajectory_table(engine: Engine) -> pl.DataFrame:
    """In time order. A jointly measured party's points also have the mean `score` of `weight` responses."""
    parts = [part for scale in engine.instruments for part in _parts(engine, scale)]
    schema = dict.fromkeys(_LABELS, pl.String) | {"responses": pl.Int64}
    parties = (
        pl.DataFrame([party for part in parts for party in part.parties], schema, orient="row")
        .cast(dict.fromkeys(_LABELS, pl.Categorical))
        .with_columns(pl.col("responses").sum().over("scale", "role", "name", "measure"))  # of all versions
    )
    whose = np.repeat(np.arange(len(parties), dtype=np.uint32), np.concatenate([p.lengths for p in parts]))
    order = pl.Series(np.concatenate([part.points["position"] for part in parts])).to_frame("time")
    order = order.select(pl.arg_sort_by("time", maintain_order=True))

    def column(field: str) -> pl.Series:
        own = [
            points[field] if field in (points.dtype.names or ()) else np.full(len(points), np.nan, np.float32)
            for *_, points in parts
        ]
        return pl.Series(np.concatenate(own)).gather(order.to_series())

    sign = pl.when(measure="position_bias").then(-1).otherwise(1)  # it is kept as a severity
    is_joint = any(each.scale.panel.parties for each in engine.instruments.values())
    return parties[pl.Series(whose).gather(order.to_series())].select(
        "scale",
        "role",
        "name",
        time=column("position"),
        mean=sign * column("mean").cast(pl.Float64),
        sd=column("sd").cast(pl.Float64),
        axis="axis",
        responses="responses",
        measure="measure",
        version="version",
        score=column("score").cast(pl.Float64).fill_nan(None) if is_joint else pl.lit(None, pl.Float64),
        weight=column("responses").cast(pl.Int64, strict=False) if is_joint else pl.lit(None, pl.Int64),
    )


def _parts(engine: Engine, scale: str) -> Iterator[_Part]:
    state, subjects = engine.instruments[scale].scale, engine.subjects
    for party in state.panel.parties:
        yield _joint_part(scale, state.panel, party)
    followed = {party.key for party in state.panel.parties if party.role == SUBJECT}
    slots = subjects.slots[scale]
    others = [name for name in slots if not followed or key_of(name) not in followed]
    for start in range(0, len(others), _SUBJECTS_AT_ONCE):
        names = others[start : start + _SUBJECTS_AT_ONCE]
        own = [slots[name] for name in names]
        histories = [history_of(subjects, slot, state) for slot in own]
        points, lengths, _ = posteriors_in_a_row(histories, state.fitted["dynamics"][0], with_torch=False)
        counts = subjects.records.heads["sequence"][own].tolist()
        parties: list[tuple[str | int | None, ...]] = [
            (scale, "subject", name, _MEASURES["subject"], None, AXES[history.axis], count)
            for name, history, count in zip(names, histories, counts, strict=True)
        ]
        yield _Part(parties, lengths, points)


def _joint_part(scale: str, panel: Panel, party: Party) -> _Part:
    role, name, judge = who_is(panel, party)
    measure = "position_bias" if judge and judge.on_pairs else _MEASURES[role]
    labels = scale, role, name, measure, judge.version or None if judge else None, AXES[panel.axis]
    count = int(party.trajectory["responses"].astype(np.int64).sum())
    return _Part([(*labels, count)], np.array([len(party.trajectory)]), party.trajectory)
