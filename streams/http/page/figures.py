"""The page's plots."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from markupsafe import Markup

from ogive.models.compiled import Array
from ogive.reports.layout.templates import Overlay
from ogive.reports.plotting.plots import (
    OTHERS_COLOURS,
    SUBJECT_COLOURS,
    Curve,
    curves_plot,
    marks_of,
    trajectory_plot,
)
from ogive.schema.outputs import Alert, Trajectory, TrajectoryPoint

MOST_DRAWN = 6


class Line(NamedTuple):
    name: str
    points: list[TrajectoryPoint]
    alerts: list[Alert]


class Frame(NamedTuple):
    """Parties of one kind, to be drawn together."""

    title: str
    unit: str
    lines: list[Line]
    of_subjects: bool

    @classmethod
    def of(cls, title: str, unit: str, lines: list[Line], subjects: int = 0) -> "Frame":
        """Those with alerts, and then the first. For lines of subjects, `subjects` counts all there are."""
        drawn, total = sorted(lines, key=lambda line: not line.alerts)[:MOST_DRAWN], subjects or len(lines)
        if len(drawn) < total:
            unit += f"; {len(drawn)} of {total:,}"
        # In order of name, a party keeps its colour while the counts change.
        return cls(title, unit, sorted(drawn, key=lambda line: line.name), subjects > 0)


def about(alerts: Sequence[Alert], role: str, name: str) -> list[Alert]:
    return [alert for alert in alerts if (alert.role, alert.name) == (role, name)]


def draw_trajectory(trajectory: Trajectory, alerts: Sequence[Alert]) -> Markup:
    time, mean, sd = _columns(trajectory.points)
    marks, ahead = marks_of(alerts, trajectory.axis), _columns([trajectory.points[-1], *trajectory.forecast])
    return trajectory_plot(time, mean, sd, axis=trajectory.axis, marks=marks, forecast=ahead, size=(8, 3))


def draw_frames(frames: Sequence[Frame], axis: str) -> list[Overlay]:
    """All over the same span, so that a change in one frame can be found in the others."""
    times = [point.time for frame in frames for line in frame.lines for point in line.points]
    span, overlays = np.array([min(times), max(times)]), []
    size = (4.0, 2.6) if len(frames) > 1 else (8.0, 2.8)
    for title, unit, lines, of_subjects in frames:
        curves, legend = [], []
        for line, colour in zip(lines, SUBJECT_COLOURS if of_subjects else OTHERS_COLOURS, strict=False):
            time, mean, sd = _columns(line.points)
            curves.append(Curve(time, mean, sd, colour, marks_of(line.alerts, axis)))
            legend.append((line.name, colour))
        plot = curves_plot(curves, axis=axis, span=span, least_range=1, size=size)
        overlays.append(Overlay(title, unit, legend, plot))
    return overlays


def _columns(points: Sequence[TrajectoryPoint]) -> Array:
    return np.array([(point.time, point.mean, point.sd) for point in points]).T
