"""Reviews a detector that has fired: who changed, by how much, and whether it deserves a new alert."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from ogive.engine.step.response_update import EVAL_SECONDS
from ogive.models.adaptive.rat import reopen_window
from ogive.models.dynamics.detector import (
    CALM,
    DOWN,
    REGRESSED,
    SETTLED,
    SIZES,
    UP,
    DetectedChange,
    change_in,
)
from ogive.models.dynamics.mix import TYPICAL_INFORMATION, points_between, seldom_repeats
from ogive.models.dynamics.sites import place_of_break
from ogive.models.likelihood import Z95, logistic
from ogive.schema.outputs import Alert
from ogive.state.format import key_of
from ogive.state.subject.head import ERRORS, WHOLE
from ogive.state.subject.packing import DETECTORS, ITEMS, SITES, SKILLS

from .alerts import AlertRegistry
from .findings import (
    ITEMS_NAMED,
    TRAFFIC_MAY_HAVE_CHANGED,
    AlarmContext,
    Confirmation,
    Finding,
    FoundChange,
    Recovery,
    interval,
)

# An alarm comes as soon as it can, before the change's size is clear, so the new baseline gets this share
# of the change as a further standard deviation.
_NEW_LEVEL_UNCERTAINTY = 0.3
# A second alarm is the same change, unless the level held between them for this long, and for thrice as long
# as the second took to show.
_SAME_CHANGE_RESPONSES = 30
_DRIFT_SIZE, _DRIFT_RESPONSES = 0.48, 700  # a change that is smaller and older than these is a drift
_STEADY_RESPONSES = 400  # in what may be a first eval run, a level counts once it has held for so many


def party_of(context: AlarmContext, key: int) -> dict[str, Any]:
    """A detector's `key` is WHOLE for the ability, ERRORS for the rate of errors, or else a skill's."""
    return context.party("errors" if key == ERRORS else "stream", context.scale.skills.names_by_key.get(key))


def baseline_of(context: AlarmContext, key: int) -> Any:
    if key in (WHOLE, ERRORS):
        return context.head["baseline" if key == WHOLE else "error_baseline"]
    return context.subjects.row(context.slot, SKILLS, key)["baseline"]


def review_change(context: AlarmContext, row: int) -> list[Finding]:
    """Moves the baseline and the filter to the new level, and returns the change if it deserves an alert.

    It deserves none if it continues the detector's last change (its `episode`), if it is a rise out of an
    open regression, or if the mix or the order of the items explains it. `row` is the detector that fired.
    """
    detectors = context.subjects.edit(context.slot, DETECTORS)
    direction = DOWN if detectors["odds"][row, : len(SIZES)].sum() * 2 > detectors["odds"][row].sum() else UP
    detector = _likeliest_detector(detectors, row, direction)
    key, episode = int(detector["key"]), detector["episode"]
    found, baseline = change_in(detector["odds"], detector["ages"], direction), baseline_of(context, key)
    before = baseline.copy()
    age = min(found.age, int(context.head["sequence"]))
    onset = int(context.head["sequence"]) - round(age) + 1
    drifts = key != ERRORS and abs(found.size) < _DRIFT_SIZE and age > _DRIFT_RESPONSES
    is_open, depth = episode["state"] != CALM, float(episode["before"]["mean"] - before["mean"])
    is_small = abs(found.size) < 1.5 * _DRIFT_SIZE
    continues_drift = drifts or (is_small and (episode["drifts"] or (is_open and age > _DRIFT_RESPONSES / 2)))
    continues_first_run = is_open and key != ERRORS and _may_be_a_first_run(context)
    follows_closely = onset < episode["sequence"] + max(_SAME_CHANGE_RESPONSES, 3 * age)
    is_same_change = found.size * episode["change"] > 0 and (
        continues_drift or continues_first_run or follows_closely
    )

    is_rebound = is_open and direction == UP
    # The likeliest end of a rebound is the old level, and an overshoot would be the next false alarm.
    is_capped = is_rebound and math.isnan(episode["score_before"])
    shift_baseline(context, key, min(found.size, max(depth, 0.0)) if is_capped else found.size, found.sd)
    if key != ERRORS and _item_mix_explains(context, found.size):
        return []
    _move_filter(context, key, found)
    if is_rebound:
        return []  # the regression is resolved once the baseline is surely back
    if not is_open and key != ERRORS and _item_order_explains(context, onset - episode["sequence"], drifts):
        episode["sequence"] = context.head["sequence"]
        return []

    detector["first_run"] = context.head["run"]["number"]
    episode["sequence"] = context.head["sequence"]
    episode["drifts"] = continues_drift if is_same_change else drifts
    if not is_open and not is_same_change:
        episode["before"], episode["score_before"], episode["change"] = before, math.nan, found.size
    elif is_open and math.isnan(episode["score_before"]):
        episode["state"] = REGRESSED  # it has deepened, so it may yet deserve a page
    if is_same_change or (key == ERRORS and direction == UP):
        return []

    change = _change(
        context, key, float(before["mean"]), _one_sided_interval(found), age, math.log(found.odds)
    )
    if direction == DOWN:
        episode["state"] = SETTLED if change.pages else REGRESSED
    return [replace(change, kind="drift") if drifts else change]


def _change(
    context: AlarmContext,
    key: int,
    before: float,
    logits: tuple[float, float, float],
    age: float,
    log_odds: float,
) -> FoundChange:
    size, is_errors = logits[0], key == ERRORS
    points, remark = _in_points(context, key, before, size)
    return context.change(
        party_of(context, key),
        context.moment(int(context.head["sequence"]) - round(age) + 1, context.time_ago(age)),
        kind="regression" if size < 0 else "improvement",
        logits=logits,
        points=points,
        pages=context.pages(points, log_odds) and (is_errors or not _may_be_a_first_run(context)),
        items=[] if is_errors else _surprising_items(context, age, size),
        remark=remark,
    )


def review_recovery(context: AlarmContext, detector: Any) -> list[Finding]:
    episode = detector["episode"]
    episode["state"], episode["sequence"], episode["change"] = (
        CALM,
        context.head["sequence"],
        -episode["change"],
    )
    episode["drifts"], detector["odds"] = True, 0  # so the rest of the way back raises no alert
    return [Recovery(**party_of(context, int(detector["key"])))]


def review_confirmation(context: AlarmContext, detector: Any) -> list[Finding]:
    """An open regression now stands out among all the subjects of its scale."""
    key, episode = int(detector["key"]), detector["episode"]
    episode["state"] = SETTLED
    (old, old_variance), (new, new_variance) = episode["before"].item(), baseline_of(context, key).item()
    logits = interval(new - old, math.sqrt(old_variance + new_variance))
    change = _change(context, key, old, logits, 1, math.inf)
    return [Confirmation(**party_of(context, key), change=change)] if change.pages else []


def shift_baseline(context: AlarmContext, key: int, size: float, sd: float) -> None:
    """Takes the new level as the baseline. The detectors that saw the same responses start again."""
    baseline = baseline_of(context, key)
    baseline["mean"] += size
    baseline["variance"] += sd**2 + (_NEW_LEVEL_UNCERTAINTY * size) ** 2
    detectors = context.subjects.edit(context.slot, DETECTORS)
    keys = detectors["key"]
    detectors["odds"][
        (keys != ERRORS) if key == WHOLE else (keys == key) | ((keys == WHOLE) & (key != ERRORS))
    ] = 0


def _one_sided_interval(found: DetectedChange) -> tuple[float, float, float]:
    """The direction is now certain, so the interval is a log-normal's."""
    factor = math.exp(Z95 * math.sqrt(math.log1p((found.sd / found.size) ** 2)))
    low, high = sorted((found.size / factor, found.size * factor))
    return found.size, low, high


def _likeliest_detector(detectors: Any, row: int, direction: int) -> Any:
    """A change in one skill also shows in the whole, and the other way round. The higher odds decide."""
    if detectors["key"][row] == ERRORS:
        return detectors[row]
    odds = detectors["odds"].reshape(len(detectors), 2, -1)[:, direction].sum(axis=1, dtype=np.float64)
    is_skill = ~np.isin(detectors["key"], (WHOLE, ERRORS))
    prior = np.where(is_skill, 1 / max(is_skill.sum(), 1) ** 0.5, detectors["key"] == WHOLE)
    return detectors[np.argmax(odds * prior)]


def accept_alert(registry: AlertRegistry, alert: Alert, context: AlarmContext | None) -> Alert:
    """The baseline took the new level with the alert, so only the wait for a recovery ends."""
    if alert.status != "firing":
        return alert
    accepted = registry.accept(alert.id)
    if (
        context
        and alert.basis in ("stream", "rerun", "errors")
        and not registry.has_open_regression_like(accepted)
    ):
        key = ERRORS if alert.basis == "errors" else key_of(alert.skill) if alert.skill else WHOLE
        episode = context.subjects.row(context.slot, DETECTORS, key)["episode"]
        episode["state"], episode["drifts"], episode["change"] = CALM, False, 0.0
    return accepted


def _may_be_a_first_run(context: AlarmContext) -> bool:
    """A few hours of new, uncalibrated items could be a benchmark that is sorted by topic."""
    is_brief = not context.head["time"] - context.time_ago(context.head["sequence"]) > EVAL_SECONDS
    has_items = len(context.subjects.rows(context.slot, ITEMS)) > 0
    return is_brief and has_items and context.items_are_unknown and seldom_repeats(context.repeats)


def _item_order_explains(context: AlarmContext, steady_responses: int, drifts: bool) -> bool:
    """A sorted run's scores drift, or jump from topic to topic. Live traffic is level before a change."""
    is_unsteady = drifts or steady_responses < _STEADY_RESPONSES
    return is_unsteady and not context.head["version"] and _may_be_a_first_run(context)


def _item_mix_explains(context: AlarmContext, size: float) -> bool:
    """Items that are only partly known hide part of a change in their mix. Could that part explain this?"""
    mix = context.head["mix"]
    unknown_share = min(float(mix["unknown_share"]), 0.9)
    hidden = unknown_share / (1 - unknown_share) * float(mix["easiness"] - mix["usual_easiness"])
    return hidden / size > 0.3


def _move_filter(context: AlarmContext, key: int, found: DetectedChange) -> None:
    """Moves the filter by the part of the change that it has not yet followed, and breaks the trajectory."""
    if key == ERRORS:
        return
    head = context.head
    term = (
        head["terms"]["level"] if key == WHOLE else context.subjects.row(context.slot, SKILLS, key)["offset"]
    )
    responses = found.age if key == WHOLE else found.age / len(context.subjects.rows(context.slot, SKILLS))
    term["mean"] += found.size / (1 + 2 * responses * TYPICAL_INFORMATION * term["variance"])
    term["variance"] += found.sd**2
    if key == WHOLE:
        if context.settings.rat == "posterior":
            reopen_window(head["window"], float(term["mean"]), float(term["variance"]))
        sites = context.subjects.edit(context.slot, SITES)
        place = place_of_break(sites, found.age)
        (sites[place] if place < len(sites) else head)["jump"] += found.size**2


def _in_points(context: AlarmContext, key: int, before: float, size: float) -> tuple[float, str]:
    if key == ERRORS:
        old, new = logistic(-before), logistic(-before - size)
        return 100 * (old - new), f"Its share of errors rose from about {old:.2%} to {new:.2%} or more."
    mix, level = (
        context.head["mix"],
        before + (0 if key == WHOLE else float(context.head["baseline"]["mean"])),
    )
    return points_between(mix, level, size), TRAFFIC_MAY_HAVE_CHANGED if context.items_are_unknown else ""


def _surprising_items(context: AlarmContext, age: float, size: float) -> list[str]:
    """The items since the onset on which the subject departed most from what was expected."""
    own = context.subjects.rows(context.slot, ITEMS)
    recent = np.flatnonzero(
        (int(context.head["sequence"]) - own["last_sequence"].astype(np.int64)) % 2**32 < age
    )
    departures = own["offset"]["mean"][recent] * np.sign(size)
    ranked = np.argsort(-departures, kind="stable")[:ITEMS_NAMED]
    return context.item_names(own["key"][recent[ranked[departures[ranked] > 0]]])
