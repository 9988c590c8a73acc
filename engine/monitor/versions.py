"""Reviews a version's arrival, and a canary that differs from the version beside it or comes to an end."""

import math
from typing import Any

from ogive.engine.step.time_update import FADING_PER_RELEASE
from ogive.models.compiled import Array, kernel
from ogive.models.dynamics.detector import CALM, REGRESSED, SETTLED, expect_change
from ogive.models.dynamics.mix import points_between
from ogive.models.dynamics.prior import STEP
from ogive.models.dynamics.versions import NAME_BYTES, Version, difference, is_beside, is_live, log_odds_of
from ogive.schema.events import Response
from ogive.state.format import key_of
from ogive.state.subject.head import ERRORS, WHOLE
from ogive.state.subject.packing import DETECTORS, VERSIONS

from .changes import shift_baseline
from .findings import AlarmContext, Confirmation, Finding, Recovery, interval

_RELEASE_HAZARD = 0.1  # for the second version; later ones get less, so that all of them stay in the budget


@kernel
def _expect_change(detectors: Array, hazard: float) -> None:
    for detector in detectors:
        if detector.key != ERRORS:
            expect_change(detector, hazard)


@kernel
def _standing(
    version: Version, predecessor: Version, sequence: int
) -> tuple[float, float, float, bool, bool]:
    gap = difference(version, predecessor)
    beside = is_beside(version, predecessor, sequence)
    return gap.mean, math.sqrt(gap.variance), log_odds_of(gap), beside, is_live(version, sequence)


def _find(context: AlarmContext, key: int) -> Any:
    versions = context.subjects.rows(context.slot, VERSIONS)
    return next(iter(versions[versions["key"] == key]), None)


def review_arrival(context: AlarmContext, response: Response, time: float) -> list[Finding]:
    """A new version starts from the last one's level. One that returns takes up its own again."""
    head, name, dynamics = context.head, response.version or "", context.scale.fitted["dynamics"][0]
    version, sequence = context.subjects.row(context.slot, VERSIONS, key_of(name)), int(head["sequence"])
    jump = (
        dynamics["process_variance_per_version"]
        if sequence and response.step is None and head["axis"] != STEP
        else 0.0
    )
    if version["responses"] == 0:
        version["name"], version["first_time"] = name.encode()[:NAME_BYTES], time
        version["level"] = head["terms"]["level"]
        version["level"]["variance"] += jump
    head["jump"] += jump
    head["transient_clock"] += FADING_PER_RELEASE

    if (before := _find(context, head["version"])) is not None:
        if (earlier := _find(context, before["predecessor"])) is not None and _standing(
            before, earlier, sequence
        )[3]:
            before = earlier  # a second canary is compared with the established version, not with the first
        version["predecessor"], version["predecessor_at_start"] = before["key"], before["residuals"]
        releases = len(context.subjects.rows(context.slot, VERSIONS)) - 1
        _expect_change(context.subjects.edit(context.slot, DETECTORS), _RELEASE_HAZARD / releases)
    version["stint_start"] = version["last_sequence"] = sequence + 1
    version["stint_responses"], version["residuals"], version["state"] = 0, (0, 0), CALM
    return []


def review_canary(context: AlarmContext, row: int) -> list[Finding]:
    head, version = context.head, context.subjects.edit(context.slot, VERSIONS)[row]
    gap, sd, log_odds, _, _ = _standing(
        version, _find(context, version["predecessor"]), int(head["sequence"])
    )
    party = context.party("canary", None, version["key"])
    start, other = int(version["stint_start"]), context.version_name(version["predecessor"])
    points = points_between(head["mix"], float(head["baseline"]["mean"]), gap)
    change = context.change(
        party,
        context.moment(start, context.time_ago(head["sequence"] - start + 1)),
        kind="regression" if gap < 0 else "improvement",
        logits=interval(gap, math.hypot(sd, 0.15 * gap)),  # the estimate is one Newton step
        points=points,
        pages=context.pages(points, log_odds),
        remark=f"It is compared with version {other} on the same traffic.",
    )
    if version["state"] == REGRESSED:
        version["state"] = SETTLED
        return [Confirmation(**party, change=change)] if change.pages else []
    version["state"], version["alerted_change"] = REGRESSED if gap < 0 else SETTLED, gap
    return [change]


def review_canary_end(context: AlarmContext, row: int) -> list[Finding]:
    """One that was withdrawn resolves its alert. One that took over sets the baseline, with no new alert."""
    head, version = context.head, context.subjects.edit(context.slot, VERSIONS)[row]
    version["alerted_change"] = 0.0
    detector = context.subjects.row(context.slot, DETECTORS, WHOLE)
    detector["first_run"] = head["run"]["number"] + 1  # or a rerun would find the same change
    if version["key"] != head["version"]:
        return [Recovery(**context.party("canary", None, version["key"]))]
    predecessor = _find(context, version["predecessor"])
    change = 0.0 if predecessor is None else _standing(version, predecessor, int(head["sequence"]))[0]
    episode = detector["episode"]
    episode["sequence"], episode["change"] = head["sequence"], change
    if change < 0:
        episode["state"], episode["before"], episode["score_before"] = REGRESSED, head["baseline"], math.nan
    shift_baseline(context, WHOLE, change, 0.0)
    return []
