"""Turns the detector's verdicts into alarms: one for each change, and one when a regression is over."""

import math

from ...models.adaptive.rat import open_window
from ...models.adaptive.rules import Rules
from ...models.compiled import subkernel, wide
from ...models.dynamics.detector import Suspicion, change_of, points_between, restart
from ...models.dynamics.sites import place_of_break
from ...models.likelihood import Gaussian
from ...state.head import Head
from ...state.shelf import Shelf, keyed, touch
from .columns import IMPROVEMENT, RECOVERY, REGRESSION, Alarm
from .passage import level_of

# An alarm comes as soon as it can, before the change's size is clear, so the new level is left this open.
_OPENNESS = 0.4
# A second alarm whose onset is this close to the first belongs to the same change.
_SAME_CHANGE_RESPONSES = 20
_RECOVERED_SHARE = 0.6


@subkernel
def _adopt(head: Head, suspicion: Suspicion, change: float, sites: Shelf, slot: int, rules: Rules) -> None:
    """Moves the filter to the new level, and lets the trajectory break at the onset."""
    level = Gaussian(wide(suspicion.ability.mean), suspicion.ability.variance + (_OPENNESS * change) ** 2)
    head.terms.level.mean, head.terms.level.variance = level
    if not rules.exact_rat:
        open_window(head.window, level, False)
    own_sites = keyed(sites, slot).rows[: sites.spans[slot].size]
    place = place_of_break(own_sites, wide(suspicion.responses))
    if place < len(own_sites):
        own_sites[place].jump += change * change
        touch(sites, slot, place)
    else:
        head.jump += change * change
    restart(head.detector, level)


@subkernel
def sound(head: Head, number: int, alarm: Alarm, sites: Shelf, slot: int, rules: Rules) -> bool:
    """Acts on a suspicion that has become certain. Returns whether it is news, and so fills in `alarm`."""
    suspicion, episode = head.detector.suspicions[number], head.episode
    change, before = change_of(suspicion), wide(suspicion.before.mean)
    alarm.kind = REGRESSION if change.mean < 0.0 else IMPROVEMENT
    alarm.change, alarm.sd = change.mean, math.sqrt(change.variance)
    alarm.points = points_between(head.detector.mix, before, before + change.mean)
    alarm.responses, alarm.since, alarm.time = suspicion.responses, suspicion.since, head.time
    alarm.unknown_share = suspicion.unknown_items / suspicion.responses

    onset = head.sequence - suspicion.responses
    continues = change.mean * episode.change > 0.0 and onset < episode.sequence + _SAME_CHANGE_RESPONSES
    is_recovering = episode.regressed and change.mean > 0.0
    episode.sequence, episode.change = head.sequence, change.mean
    if alarm.kind == REGRESSION and not continues and not episode.regressed:
        episode.regressed, episode.recovery_level = True, before + (1.0 - _RECOVERED_SHARE) * change.mean
    _adopt(head, suspicion, change.mean, sites, slot, rules)
    return not continues and not is_recovering


@subkernel
def has_recovered(head: Head, alarm: Alarm) -> bool:
    level, episode = level_of(head), head.episode
    if not episode.regressed or level.mean - math.sqrt(level.variance) < episode.recovery_level:
        return False
    alarm.kind, alarm.time = RECOVERY, head.time
    episode.regressed, episode.sequence, episode.change = False, head.sequence, 1.0
    restart(head.detector, Gaussian(level.mean, 2.0 * level.variance))
    return True
