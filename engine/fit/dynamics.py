"""Refits how a scale's subjects change, on a sample of their histories, as its responses grow."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from ogive.models.dynamics.level import fit_level
from ogive.models.dynamics.trajectory import History
from ogive.models.dynamics.trend_posterior import fit_trend_posterior
from ogive.state.scale.scale import Scale

SAMPLE_SUBJECTS = 2000
_SAMPLE_SITES = 30_000
FIRST_FIT = 100


class DynamicsFit(NamedTuple):
    level: dict[str, float]
    trend_posteriors: dict[int, Any]  # by axis


def is_due(scale: Scale) -> bool:
    return scale.responses >= max(1.5 * int(scale.fitted["dynamics_at"][0]), FIRST_FIT)


def fit(histories: Iterable[History], *, level: bool = True, trend_posteriors: bool = True) -> DynamicsFit:
    by_axis: dict[int, list[History]] = {}
    sites = 0
    for history in histories:
        if len(history.sites):
            by_axis.setdefault(history.axis, []).append(history)
        if (sites := sites + len(history.sites)) >= _SAMPLE_SITES:
            break
    found = DynamicsFit({}, {})
    # The commonest axis has the last word.
    for axis, own in sorted(by_axis.items(), key=lambda entry: len(entry[1])):
        if level:
            found.level.update(fit_level(own))
        if trend_posteriors:
            found.trend_posteriors[axis] = fit_trend_posterior(own)
    return found


def adopt(scale: Scale, found: DynamicsFit) -> None:
    for name, value in found.level.items():
        scale.fitted["dynamics"][name] = value
    for axis, trend_posterior in found.trend_posteriors.items():
        scale.fitted["trend_posteriors"][0, axis] = trend_posterior
