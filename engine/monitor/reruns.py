"""Reviews a run that has ended against the earlier runs of the same items."""

import math
from typing import Any, NamedTuple

import numpy as np

from ogive.engine.step.detectors import RECOVERED_SHARE, SKILLS_SHARE
from ogive.engine.step.response_update import EVAL_SECONDS
from ogive.engine.step.run_counts import FEWEST_PAIRS, POOL_TURNS, start_run
from ogive.models.compiled import Array
from ogive.models.dynamics.detector import CALM, REGRESSED, SETTLED
from ogive.models.dynamics.mix import logits_between, repeats_itself
from ogive.models.dynamics.reruns import Earlier, PairedChange, paired_change
from ogive.state.subject.head import ERRORS, WHOLE
from ogive.state.subject.packing import DETECTORS, ITEMS, RESULTS, VERSIONS

from .changes import party_of, shift_baseline
from .findings import ITEMS_NAMED, AlarmContext, Finding, FoundChange, Recovery, interval

_RUNS_COMPARED = 8
_SKILLS_NAMED = 5
_FEWEST_UNMARKED_PAIRS = 30  # with no version or step, fewer could be a learner on a good day
# Shares of the false-alarm rate for a subject's first comparisons, of which the earliest have the least to
# go on. Later ones follow the tenfold rule.
_FIRST_SHARES = (0.5, 0.2, 0.13, 0.1)


class _Pairs(NamedTuple):
    rows: Array  # the run's results
    earlier: Earlier

    def of_skill(self, key: int) -> "_Pairs":
        own = self.rows["skill"] == key if key != WHOLE else np.ones(len(self.rows), bool)
        return _Pairs(self.rows[own], self.earlier.of_items(own))

    @property
    def change(self) -> PairedChange:
        return paired_change(self.earlier, self.rows["score"].astype(np.float64))


def review_run(context: AlarmContext) -> list[Finding]:
    """Tests the subject's open run, and starts the next."""
    run, canary = context.head["run"], _canary(context)
    is_compared = canary is not None and (canary["state"] != CALM or run["turns"] >= POOL_TURNS)
    pairs = _pairs(context) if run["pairs"] >= FEWEST_PAIRS and not is_compared else None
    fewest = FEWEST_PAIRS if _is_release(context) else _FEWEST_UNMARKED_PAIRS
    findings = _weigh(context, pairs) if pairs and len(pairs.rows) >= fewest else []
    if canary is not None and any(isinstance(finding, FoundChange) for finding in findings):
        canary["state"] = SETTLED
    start_run(context.head)
    return findings


def _canary(context: AlarmContext) -> Any:
    """The newest of the versions that answered side by side in this run. Only one test may alert on it."""
    versions = context.subjects.edit(context.slot, VERSIONS)
    present = np.flatnonzero(versions["last_sequence"] >= context.head["run"]["start"])
    return versions[present[versions["stint_start"][present].argmax()]] if len(present) > 1 else None


def _is_release(context: AlarmContext) -> bool:
    return bool(context.head["version"]) or not math.isnan(context.head["step"])


def _was_monitored(context: AlarmContext) -> bool:
    """Whether the run was traffic from a pool of prompts, which the detectors followed as it came."""
    head, versions = context.head, context.subjects.rows(context.slot, VERSIONS)
    detectors = context.subjects.rows(context.slot, DETECTORS)
    if not head["run"]["returns"] or repeats_itself(context.repeats) or not math.isnan(head["step"]):
        return False
    has_fired = (detectors["episode"]["sequence"][detectors["key"] != ERRORS] >= head["run"]["start"]).any()
    age = head["run"]["start_time"] - versions["first_time"][versions["key"] == head["version"]]
    return bool(has_fired or (age > EVAL_SECONDS).all())


def _pairs(context: AlarmContext) -> _Pairs | None:
    results, number = context.subjects.rows(context.slot, RESULTS), int(context.head["run"]["number"])
    results = results[-(_RUNS_COMPARED + 2) * max(context.head["run"][["longest", "items"]].item()) :]
    results = results[results["samples"] > 0]
    in_run = results["run"] == number
    if not in_run.any():
        return None
    # Of versions that ran side by side, the newest is tested against the others.
    versions = context.subjects.rows(context.slot, VERSIONS)
    present = versions[np.isin(versions["key"], results["version"][in_run])]
    is_new = in_run & (
        results["version"] == (present["key"][present["stint_start"].argmax()] if len(present) else 0)
    )
    new, old = results[is_new], results[~is_new]

    detectors = context.subjects.rows(context.slot, DETECTORS)
    first_runs = dict(zip(detectors["key"].tolist(), detectors["first_run"].tolist(), strict=True))
    skills, skill_of = np.unique(old["skill"], return_inverse=True)
    from_run = np.array(
        [max(first_runs.get(key, 0), first_runs.get(WHOLE, 0)) for key in skills.tolist()], np.int64
    )
    old = old[old["run"] >= from_run[skill_of]]
    items, scores = old["item"], old["score"].astype(np.float64)
    if not context.head["run"]["tests"] and not _is_release(context):
        # Nothing marked the first pass as a model's, so only its first scores were kept.
        own = context.subjects.rows(context.slot, ITEMS)
        own = own[own["responses"] > 1]
        items, scores = (
            np.concatenate([items, own["key"]]),
            np.concatenate([scores, own["first_share"] / 255]),
        )

    keys, item_of = np.unique(items, return_inverse=True)
    runs = np.bincount(item_of, minlength=len(keys))
    mean = np.bincount(item_of, scores, len(keys)) / runs
    earlier = Earlier(mean, runs, np.bincount(item_of, (scores - mean[item_of]) ** 2, len(keys)))
    _, in_old, in_new = np.intersect1d(keys, new["item"], return_indices=True)
    return _Pairs(new[in_new], earlier.of_items(in_old))


def _budget(context: AlarmContext) -> float:
    run = context.head["run"]
    run["tests"] += 1
    test = int(run["tests"])
    share = _FIRST_SHARES[test - 1] if test <= len(_FIRST_SHARES) else math.log10((test + 1) / test)
    return share * context.settings.false_alarm_rate


def _weigh(context: AlarmContext, pairs: _Pairs) -> list[Finding]:
    keys, counts = np.unique(pairs.rows["skill"], return_counts=True)
    skills = keys[(counts >= FEWEST_PAIRS) & (keys != 0) & (counts < len(pairs.rows))].tolist()
    changes = {key: pairs.of_skill(key).change for key in (WHOLE, *skills)}
    retracted = [] if context.head["run"]["tests"] or _is_release(context) else _retractions(context)
    recoveries = _recoveries(context, pairs, changes)
    findings = retracted + recoveries
    if _was_monitored(context):
        return findings

    budget = _budget(context)
    levels = {key: budget * SKILLS_SHARE / len(skills) for key in skills}
    levels[WHOLE] = budget * (1 - SKILLS_SHARE * bool(skills))
    moved = sorted(
        (key for key in skills if changes[key].p_value < levels[key]), key=lambda key: changes[key].p_value
    )
    if recoveries:  # a return to the old level is no improvement, but a fall elsewhere is still news
        moved = [key for key in moved if changes[key].change < 0]
    is_news = changes[WHOLE].p_value < levels[WHOLE] and not (recoveries and changes[WHOLE].change > 0)
    if is_news and _is_general(pairs, changes, moved):
        return [
            *findings,
            _change(context, pairs, WHOLE, levels[WHOLE], _where_most(context, changes, moved)),
        ]
    for key in moved[_SKILLS_NAMED:]:
        _start_level(context, key)
    return [
        *findings,
        *(_change(context, pairs.of_skill(key), key, levels[key], "") for key in moved[:_SKILLS_NAMED]),
    ]


def _is_general(pairs: _Pairs, changes: dict[int, PairedChange], moved: list[int]) -> bool:
    """Whether a change is the whole subject's: no skill went the other way, and the rest went along."""
    whole = changes[WHOLE].change
    if any(changes[key].change * whole < 0 for key in moved):
        return False
    others = ~np.isin(pairs.rows["skill"], moved)
    if not moved or others.sum() < len(others) / 4 or len(moved) > _SKILLS_NAMED:
        return True
    rest = _Pairs(pairs.rows[others], pairs.earlier.of_items(others)).change
    return rest.change * whole > 0 and rest.p_value < 0.05


def _where_most(context: AlarmContext, changes: dict[int, PairedChange], moved: list[int]) -> str:
    names, points = context.scale.skills.names_by_key, -100 if context.settings.lower_is_better else 100
    parts = [
        f"{names.get(key, 'another skill')} ({points * changes[key].change:+.1f} points)"
        for key in moved[:_SKILLS_NAMED]
    ]
    return f" It is also significant within {', '.join(parts)}." if parts else ""


def _start_level(context: AlarmContext, key: int) -> Any:
    detector = context.subjects.row(context.slot, DETECTORS, key)
    detector["first_run"] = context.head["run"]["number"]
    return detector["episode"]


def _party(context: AlarmContext, pairs: _Pairs, key: int) -> dict[str, Any]:
    return context.party("rerun", context.scale.skills.names_by_key.get(key), int(pairs.rows["version"][0]))


def _retractions(context: AlarmContext) -> list[Finding]:
    """What passed for traffic has come round again, so it was an eval run, whose order means nothing."""
    detectors = context.subjects.edit(context.slot, DETECTORS)
    is_wrong = (
        (detectors["episode"]["state"] != CALM) & (detectors["key"] != ERRORS) & context.items_are_unknown
    )
    detectors["episode"]["state"][is_wrong] = CALM
    return [Recovery(**party_of(context, key)) for key in detectors["key"][is_wrong].tolist()]


def _recoveries(context: AlarmContext, pairs: _Pairs, changes: dict[int, PairedChange]) -> list[Finding]:
    findings: list[Finding] = []
    for key, episode in context.subjects.rows(context.slot, DETECTORS)[["key", "episode"]].copy():
        if episode["state"] != CALM and (found := changes.get(int(key))):
            depth = episode["score_before"] - (found.before + found.change)
            if depth < (1 - RECOVERED_SHARE) * abs(episode["change"]) and found.z > 1.64:
                _start_level(context, int(key))["state"] = CALM
                findings.append(Recovery(**_party(context, pairs, int(key))))
    return findings


def _change(context: AlarmContext, pairs: _Pairs, key: int, level: float, remark: str) -> FoundChange:
    found, head = pairs.change, context.head
    size, low, high = (
        logits_between(head["mix"], found.before, found.before + move, found.items)
        for move in interval(found.change, found.se)
    )
    # On the scale of the detectors' odds, which fire at one over the false-alarm rate.
    log_odds = math.log(level / context.settings.false_alarm_rate) - math.log(max(found.p_value, 1e-300))
    pages, episode = context.pages(100 * found.change, log_odds), _start_level(context, key)
    if found.change < 0:
        if episode["state"] == CALM or math.isnan(episode["score_before"]):
            episode["score_before"], episode["change"] = found.before, found.change
        episode["state"] = SETTLED if pages else REGRESSED
    shift_baseline(context, WHOLE, 0.0, abs(size))

    moves = (pairs.rows["score"] - pairs.earlier.mean) * np.sign(found.change)
    most = np.lexsort((-pairs.earlier.runs, -moves))[: min(ITEMS_NAMED, int((moves > 0).sum()))]
    old, new = (
        1 - score if context.settings.lower_is_better else score
        for score in (found.before, found.before + found.change)
    )
    scores = f"On {found.items:,} rerun items the mean score went from {old:.1%} to {new:.1%}."
    return context.change(
        _party(context, pairs, key),
        context.moment(int(head["run"]["start"]), float(head["run"]["start_time"])),
        kind="regression" if found.change < 0 else "improvement",
        logits=(size, low, high),
        points=100 * found.change,
        pages=pages,
        items=context.item_names(pairs.rows["item"][most]),
        remark=scores + remark,
    )
