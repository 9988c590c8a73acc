"""Every party's trajectory in one table."""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np
import polars as pl

from ogive.engine.engine import Engine
from ogive.engine.monitor.joint_alerts import who_is
from ogive.engine.reads.subjects import history_of
from ogive.models.compiled import Array
from ogive.models.coupled.verdicts import SUBJECT, Party
from ogive.models.dynamics.prior import AXES
from ogive.models.dynamics.trajectory import History, posteriors_in_a_row
from ogive.state.format import key_of
from ogive.state.scale.joint_model import JointModelState

_SUBJECTS_AT_ONCE = 5000
_MEASURES = {"subject": "ability", "judge": "severity", "tutor": "help"}
_LABELS = ("scale", "role", "name", "measure", "version", "axis")

_Party = tuple[str | int | None, ...]  # the labels, and the count of responses


class _Part(NamedTuple):
    parties: Sequence[_Party]
    lengths: Array
    points: Array  # end to end


def trajectory_table(engine: Engine) -> pl.DataFrame:
    """In time order. A jointly measured party's points also have the mean `score` of `weight` responses."""
    parts = list(_parts(engine))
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
    is_joint = any(each.scale.joint_model.parties for each in engine.processors.values())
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


def _parts(engine: Engine) -> Iterator[_Part]:
    """Scales that have the same dynamics, as small ones mostly do, are smoothed together."""
    by_dynamics: dict[bytes, list[str]] = {}
    for scale, processor in engine.processors.items():
        joint_model = processor.scale.joint_model
        yield from (_joint_part(scale, joint_model, party) for party in joint_model.parties)
        by_dynamics.setdefault(processor.scale.fitted["dynamics"].tobytes(), []).append(scale)
    for scales in by_dynamics.values():
        dynamics = engine.processors[scales[0]].scale.fitted["dynamics"][0]
        subjects = (subject for scale in scales for subject in _subjects(engine, scale))
        while some := list(islice(subjects, _SUBJECTS_AT_ONCE)):
            parties, histories = zip(*some, strict=True)
            points, lengths, _ = posteriors_in_a_row(histories, dynamics, with_torch=False)
            yield _Part(parties, lengths, points)


def _subjects(engine: Engine, scale: str) -> Iterator[tuple[_Party, History]]:
    """Those that the joint solve does not follow."""
    state = engine.processors[scale].scale
    counts = engine.subjects.records.heads["sequence"]
    followed = {party.key for party in state.joint_model.parties if party.role == SUBJECT}
    for name, slot in engine.subjects.slots[scale].items():
        if counts[slot] and not (followed and key_of(name) in followed):
            history = history_of(engine.subjects, slot, state)
            labels = scale, "subject", name, _MEASURES["subject"], None, AXES[history.axis]
            yield (*labels, counts.item(slot)), history


def _joint_part(scale: str, joint_model: JointModelState, party: Party) -> _Part:
    role, name, judge = who_is(joint_model, party)
    measure = "position_bias" if judge and judge.on_pairs else _MEASURES[role]
    labels = scale, role, name, measure, judge.version or None if judge else None, AXES[joint_model.axis]
    count = int(party.trajectory["responses"].astype(np.int64).sum())
    return _Part([(*labels, count)], np.array([len(party.trajectory)]), party.trajectory)
